//! The wall around the VM: what QEMU may do once it has been taken over, and `--hide`.

use crate::support::peer::Background;
use crate::support::{Ran, Scratch, VMPROF};

const SCRIPT: &str = "./split 0.05 0.05; echo waiting; sleep 1000";

fn qemu_of(guest: &Background) -> String {
    let pid = guest.child.id();
    Scratch::new().sh(&format!("cat /proc/{pid}/task/*/children"))
}

#[test]
fn qemu_can_open_no_file_or_socket_and_a_forbidden_call_ends_the_run_with_its_recording() {
    let scratch = Scratch::new();
    scratch.compile("inject.c", "inject", &[]);
    scratch.compile("split.c", "split", &[]);
    let inject = |guest: &Background, call: i64, path: &str| {
        let result = scratch.sh(&format!("./inject {} {call} {path}", qemu_of(guest)));
        result.trim().parse::<i32>().ok()
    };
    let mut guest = Background::vmprof(&scratch, "record -U --host emulated sh -c", &[SCRIPT]);
    guest.wait_for("waiting");
    let new_file = scratch.path("new");
    for (call, path, errno) in [
        (libc::SYS_open, "/etc/passwd", libc::EACCES),
        (libc::SYS_mkdir, new_file.to_str().unwrap(), libc::EACCES),
        (libc::SYS_socket, "", libc::ENOSYS),
        (libc::SYS_execve, "/bin/true", libc::EPERM),
    ] {
        assert_eq!(inject(&guest, call, path), Some(-errno), "{call}");
    }
    inject(&guest, libc::SYS_setuid, "");
    let ran = guest.finish().with_status(125);
    let cause = "QEMU was killed for a system call that its sandbox forbids";
    assert!(ran.stderr.contains(cause), "{}", ran.stderr);
    assert!(scratch.read("vmprof.data").of_process("split").len() > 20);
}

#[test]
#[ignore = "it needs a snapshot of its own; `make test-full` runs this"]
fn the_sandbox_can_be_turned_off() {
    let scratch = Scratch::new();
    scratch.compile("inject.c", "inject", &[]);
    let options = "run --no-sandbox --host emulated sh -c";
    let mut guest = Background::vmprof(&scratch, options, &[SCRIPT]);
    guest.wait_for("waiting");
    let script = format!(
        "set -- {}; grep Seccomp: /proc/$1/status; ./inject $1 {} /etc/passwd",
        qemu_of(&guest),
        libc::SYS_access
    );
    assert_eq!(scratch.sh(&script), "Seccomp:\t0\n0\n");
}

#[test]
fn doctor_says_what_is_in_force() {
    let scratch = Scratch::new();
    scratch.write("qemu", "#!/bin/sh\necho QEMU emulator version 10.0.0");
    scratch.sh("chmod +x qemu");
    let statuses = |qemu: &str| {
        let mut doctor = scratch.command(VMPROF);
        let report = Ran::of(doctor.args(["doctor", "--json"]).env("VMPROF_QEMU", qemu));
        let report: serde_json::Value = serde_json::from_slice(&report.stdout).unwrap();
        ["engine-seccomp", "qemu-seccomp", "qemu-landlock"].map(|name| {
            let mut checks = report["checks"].as_array().unwrap().iter();
            checks.find(|it| it["name"] == name).unwrap()["status"].clone()
        })
    };
    assert_eq!(statuses(""), ["ok", "ok", "ok"]);
    assert_eq!(statuses("/usr/bin/qemu-system-x86_64"), ["ok", "ok", "ok"]);
    assert_eq!(statuses("./qemu"), ["ok", "ok", "limited"]);
}

#[test]
fn a_hidden_path_is_absent_by_every_name_and_a_shared_folder_may_lie_within_one() {
    let scratch = Scratch::new();
    scratch.sh("mkdir -p home/project/keys; cd home; echo key > key; cd project
                echo key > .env; ln .env hard; ln -s .env soft; echo key > keys/id; echo seen > file");
    let script = "ls -A ..; ls -A; cat .env hard soft keys/id ../key file 2>/dev/null
                  for name in .env hard keys; do mv -T file $name 2>/dev/null || echo kept $name; done";
    let mut vmprof = scratch.command(VMPROF);
    vmprof.current_dir(scratch.path("home/project"));
    vmprof.args("run --rw . --hide .. --hide soft --hide keys/ sh -c".split(' '));
    assert_eq!(
        Ran::of(vmprof.arg(script)).ok().text(),
        "project\nfile\nsoft\nseen\nkept .env\nkept hard\nkept keys\n"
    );
    assert_eq!(scratch.sh("cat home/project/.env"), "key\n");

    for (options, cause) in [
        ("--hide typo", "--hide typo: No such file"),
        ("--hide /", "hide what is in it"),
        ("--hide home --rw home", "hide what is in it"),
        ("--hide .", "start elsewhere, or share it"),
        ("--hide home --unhide home/key", "home is hidden"),
    ] {
        let words = format!("run {options} true");
        let ran = scratch.vmprof(&words.split(' ').collect::<Vec<_>>());
        assert!(ran.stderr.contains(cause), "{}", ran.stderr);
        ran.with_status(125);
    }
}
