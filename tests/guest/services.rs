//! Real services, and users' own roots and inits.

use crate::support::{Recording, Scratch, share, workload};

/// Its numbers of transactions are sized for the emulated host.
#[rustfmt::skip]
const POSTGRES: [&str; 8] = ["--host", "emulated", "--user", "postgres", "--disk", "data.img,mount=/data", "--paused", "--workload"];

fn with_postgres() -> Scratch {
    let scratch = Scratch::new();
    std::fs::copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/examples/postgres.sh"),
        scratch.path("postgres.sh"),
    )
    .unwrap();
    scratch.sh("mkfs.ext4 -q data.img 512M");
    scratch
}

#[test]
#[ignore = "it takes a minute; `make test-full` runs this"]
fn postgres_slow_commits_lead_to_the_lock_and_its_holder() {
    let scratch = with_postgres();
    let options = [
        "--vcpus",
        "4",
        "--wall",
        "--wakeups",
        "./postgres.sh",
        "250",
        "4",
    ];
    scratch.record(&[&POSTGRES[..], &options].concat());
    let report = scratch.vmprof(&["report", "--by", "wait", "-P", "postgres"]);
    let report = report.ok().text();
    let mut rows = report.lines().skip_while(|it| !it.ends_with("ProcSleep"));
    let holder = "woken by postgres: ProcLockWakeup ← LockReleaseAll";
    assert!(
        rows.nth(1).is_some_and(|it| it.contains(holder)),
        "{report}"
    );
    assert!(report.contains("on /data/cluster/pg_wal/"), "{report}");
}

#[test]
#[ignore = "one service is enough for `make test`; `make test-full` runs this"]
fn postgres_leads_from_its_executor_into_the_kernels_write_path() {
    let scratch = with_postgres();
    let (ran, recording) =
        scratch.record_densely(&[&POSTGRES[..], &["-U", "./postgres.sh", "280"]].concat());
    assert!(
        ran.text().contains("number of failed transactions: 0"),
        "{}",
        ran.text()
    );

    let server = recording.of_process("postgres");
    assert!(share(&server, 1000, |sample| sample.is_complete()) >= 99.0);
    let path = [
        "ext4_buffered_write_iter",
        "vfs_write",
        "standard_ExecutorRun",
        "PostgresMain",
    ];
    assert!(server.iter().any(|sample| sample.passes_through(&path)));
    assert!(
        server
            .iter()
            .any(|sample| sample.passes_through(&["ext4_sync_file", "XLogFlush"]))
    );
    // The server is a daemon, and still part of the workload. Nothing before `resume` is sampled.
    let expected = ["postgres", "pgbench", "postgres.sh", "vmprof-mark"];
    let others = recording.select(|sample| !expected.contains(&sample.process.as_str()));
    assert!(others.is_empty(), "{:?}", others[0]);

    // The executor writes from two places, each about as large as the default limit of a row.
    let tree = scratch
        .vmprof(&["report", "-P", "postgres", "--tree", "--min-percent", "0"])
        .ok()
        .text();
    let mut rows = tree.lines();
    for function in ["standard_ExecutorRun", "mdwrite", "pwrite", "vfs_write"] {
        assert!(rows.any(|row| row.contains(function)), "{function}: {tree}");
    }
}

#[test]
fn nginx_is_selected_by_name_and_kernel_threads_can_be_added() {
    let scratch = Scratch::new();
    std::fs::copy(workload("nginx.conf"), scratch.path("nginx.conf")).unwrap();
    // With a budget of one packet, the kernel soon leaves the rest to ksoftirqd.
    let script = "echo 1 > /proc/sys/net/core/netdev_budget; echo 1 > /proc/sys/net/core/dev_weight
                  nginx -p . -c nginx.conf; vmprof-mark resume
                  exec ab -q -c 16 -n 2600 http://127.0.0.1:8080/";
    let (_, all) =
        scratch.record_densely(&["--kernel", "6.1", "--paused", "-U", "sh", "-ec", script]);
    let filtered = |selectors: &[&str]| {
        scratch
            .vmprof(&[&["filter"], selectors, &["vmprof.data", "part.data"]].concat())
            .ok();
        scratch.read("part.data")
    };

    let server = filtered(&["-P", "nginx"]);
    assert_eq!(server.samples.len(), all.of_process("nginx").len());
    let serving = |sample: &crate::support::Sample| sample.has("ngx_process_events_and_timers");
    assert!(share(&server.of_process("nginx"), 500, serving) > 50.0);
    let kernel_threads = all
        .select(|sample| sample.thread.starts_with("ksoftirqd"))
        .len();
    assert!(kernel_threads > 0 && !all.of_process("ab").is_empty());
    let both = filtered(&["-P", "nginx", "-T", "ksoftirqd", "--any"]);
    assert_eq!(both.samples.len(), server.samples.len() + kernel_threads);
}

/// Makes `root`: busybox, a user, an init, and `lives` as a program that the host does not have.
fn small_root(scratch: &Scratch) {
    scratch.sh("mkdir -p root/bin root/sbin root/etc root/opt root/dev; cp /bin/busybox root/bin
                for tool in sh id poweroff cat; do ln -s busybox root/bin/$tool; done
                echo app:x:500:600::/opt:/bin/sh > root/etc/passwd
                printf '#!/bin/sh\\n/opt/lives work 0.05\\necho init is $$\\npoweroff -f\\n' > root/init
                chmod +x root/init; cp root/init root/sbin/init");
    scratch.compile("lives.c", "root/opt/lives", &["-static"]);
}

#[track_caller]
fn assert_work_is_under_its_caller(recording: &Recording) {
    let working = recording.select(|sample| sample.process == "lives" && sample.has("spin"));
    let right = share(&working, 150, |sample| {
        let in_root = sample
            .frames
            .last()
            .is_some_and(|frame| frame.module == "/opt/lives");
        sample.passes_through(&["spin", "work", "main"]) && sample.is_complete() && in_root
    });
    assert!(right >= 99.0, "{right}");
}

#[test]
fn a_root_folder_gives_the_symbols_and_no_inherit_leaves_out_children() {
    let scratch = Scratch::new();
    small_root(&scratch);
    let script = "/opt/lives rename; exec /opt/lives work 0.05";
    let (_, recording) =
        scratch.record_densely(&["--root", "root", "--no-inherit", "-U", "sh", "-c", script]);
    assert_work_is_under_its_caller(&recording);
    let command = recording.samples[0].pid;
    assert!(
        recording
            .samples
            .iter()
            .all(|sample| sample.pid == command && !sample.has("before_rename"))
    );
}

#[test]
fn a_root_image_gives_the_symbols_and_the_users_and_is_left_unchanged() {
    let scratch = Scratch::new();
    small_root(&scratch);
    let digest =
        scratch.sh("mkdir -m 777 out; mkfs.ext4 -q -d root root.img 32M >&2; sha256sum root.img");
    let script = "/opt/lives work 0.05; echo $(id -u) $(id -g) $HOME $PWD > out/facts";
    let guest = [
        "--kernel", "6.1", "--root", "root.img", "--user", "app", "--rw", "out",
    ];
    let (_, recording) =
        scratch.record_densely(&[&guest[..], &["-U", "sh", "-c", script]].concat());
    assert_work_is_under_its_caller(&recording);
    let directory = scratch.dir().canonicalize().unwrap();
    assert_eq!(
        scratch.sh("cat out/facts"),
        format!("500 600 /opt {}\n", directory.display())
    );
    assert_eq!(scratch.sh("sha256sum root.img"), digest);
}

#[test]
fn a_busybox_initramfs_is_profiled_with_no_agent() {
    let scratch = Scratch::new();
    small_root(&scratch);
    scratch.sh("cd root; find . | cpio --quiet -o -H newc | gzip -1 > ../initrd.gz");
    let (ran, recording) = scratch.record_densely(&["--no-agent", "--initrd", "initrd.gz", "-U"]);
    assert!(ran.text().contains("init is 1"), "{}", ran.text());
    assert_work_is_under_its_caller(&recording);
}

#[test]
fn an_ext4_image_is_profiled_with_no_agent_and_left_unchanged() {
    let scratch = Scratch::new();
    small_root(&scratch);
    // The image's copy is stripped, so names can come only from --symfs, by build id.
    let digest = scratch.sh(
        "mkdir symbols; cp root/opt/lives symbols/any-name; strip root/opt/lives
                             mkfs.ext4 -q -d root root.img 32M >&2; sha256sum root.img",
    );
    let (ran, recording) = scratch.record_densely(&[
        "--no-agent",
        "--disk",
        "root.img",
        "--symfs",
        "symbols",
        "-U",
    ]);
    assert!(ran.text().contains("init is 1"), "{}", ran.text());
    assert_work_is_under_its_caller(&recording);
    assert_eq!(scratch.sh("sha256sum root.img"), digest);
}

#[test]
#[ignore = "it takes half a minute; `make test-full` runs it"]
fn a_file_system_module_loads_on_demand_and_unwinds_to_its_user_caller() {
    let scratch = Scratch::new();
    scratch.sh("truncate -s 320M disk.img; mkfs.xfs -q disk.img");
    let script = "modprobe brd rd_nr=3; echo /dev/ram*; modprobe -r brd; echo /dev/ram*
                  modprobe ext4; ! modprobe no-such-module 2>/dev/null
                  mount -t xfs /dev/vda /mnt; dd if=/dev/zero of=/mnt/kept bs=512 count=20000 status=none";
    let (ran, recording) =
        scratch.record_densely(&["--disk", "disk.img,persist", "-U", "sh", "-ec", script]);
    assert_eq!(ran.text(), "/dev/ram0 /dev/ram1 /dev/ram2\n/dev/ram*\n");

    let writing = recording.select(|sample| {
        let in_module = |frame: &crate::support::Frame| {
            frame.module == "[xfs]" && frame.symbol.as_deref() == Some("xfs_file_buffered_write")
        };
        sample.frames.iter().any(in_module)
    });
    let from_dd = share(&writing, 100, |sample| {
        sample.passes_through(&["vfs_write", "__libc_start_main"]) && sample.process == "dd"
    });
    assert!(from_dd >= 99.0, "{from_dd}");
    // The command never unmounted or synced. This fails if the journal still has changes to replay.
    let size = scratch
        .sh("xfs_repair -n disk.img >&2; xfs_db -r -c 'path /kept' -c 'print core.size' disk.img");
    assert_eq!(size, "core.size = 10240000\n");
}
