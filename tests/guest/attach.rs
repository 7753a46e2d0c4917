//! `vmprof attach` where it needs no VM, and the cgroups that it shares with `record`.
//!
//! `kvm.rs` attaches to vmprof's own VMM, and `make test-full` to others.

use crate::support::{Scratch, share};

#[test]
fn what_cannot_work_is_refused_with_the_reason_and_writes_nothing() {
    let (scratch, own) = (Scratch::new(), std::process::id().to_string());
    let mut sleep = scratch.command("sleep").arg("60").spawn().unwrap();
    let no_vm = sleep.id().to_string();
    scratch.write("notes.txt", "no disk");
    for (arguments, reason) in [
        (&[&*no_vm][..], "it has no KVM vCPU"),
        (&["2147483647"], "there is no such process"),
        (
            &[&own, "--wall", "--wakeups"],
            "it changes the guest's kernel",
        ),
        (
            &[&own, "-e", "page-faults"],
            "need a guest that vmprof starts",
        ),
        (&[&own, "--workload"], "choose processes afterwards"),
        (&[&own, "--rotate", "10ms"], "1s or more"),
        (&[&own, "--disk", "notes.txt"], "no raw image with an ext4"),
        (&[&own, "-o", "nowhere/a.data"], "its folder does not exist"),
    ] {
        let ran = scratch
            .vmprof(&[&["attach"], arguments].concat())
            .with_status(1);
        assert!(ran.stderr.contains(reason), "{}", ran.stderr);
    }
    sleep.kill().unwrap();
    sleep.wait().unwrap();
    assert_eq!(scratch.sh("ls -A"), "notes.txt\n");

    let ran = scratch.vmprof(&["top", "--attach", &own, "--vcpus", "2"]);
    assert!(ran.with_status(125).stderr.contains("cannot be used with"));
}

#[test]
fn each_process_is_in_its_cgroup_of_either_version() {
    let scratch = Scratch::new();
    scratch.compile("split.c", "split", &[]);
    let script = "mkdir new old; mount -t cgroup2 none new; mount -t cgroup -o pids none old
        in_group() { mkdir -p $1; sh -ec \"echo \\$\\$ >$1/cgroup.procs; exec ./split $2 0\"; }
        in_group new/pods/web 0.06; in_group old/docker/db 0.02";
    let (_, recording) = scratch.record_densely(&["sh", "-ec", script]);
    let splits = recording.of_process("split");
    let in_web = share(&splits, 300, |it| it.cgroup.as_deref() == Some("/pods/web"));
    assert!((in_web - 75.0).abs() < 5.0, "{in_web}");

    let report = scratch.vmprof(&["report", "--by", "cgroup", "--json"]).ok();
    let report: serde_json::Value = serde_json::from_slice(&report.stdout).unwrap();
    let rows = report["events"][0]["rows"].as_array().unwrap().iter();
    let mut cgroups = Vec::from_iter(rows.filter_map(|it| it["cgroup"].as_str()));
    assert_eq!(cgroups[0], "/pods/web");
    cgroups.sort_unstable();
    assert_eq!(cgroups, ["/", "/docker/db", "/pods/web"]);
}
