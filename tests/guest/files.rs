//! A `--rw` folder behaves as the host's folder that it is, also while the host changes it.

use std::fs::{self, OpenOptions};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::files::assert_same_as_on_the_host;
use crate::support::{KERNELS, Scratch, VMPROF};

#[test]
fn random_operations_end_as_they_do_on_the_host() {
    for (seed, kernel) in (1..).zip(KERNELS) {
        assert_same_as_on_the_host(seed, 3000, &["--kernel", kernel]);
    }
}

/// Runs `script` in `--rw .`, and `meanwhile` each time that it calls `turn`. Returns its output.
fn in_turns(scratch: &Scratch, kernel: &str, script: &str, mut meanwhile: impl FnMut()) -> String {
    let script = format!("turn() {{ echo turn; read _; }}\n{script}");
    let mut vmprof = scratch.command(VMPROF);
    vmprof.args(["run", "--rw", ".", "--kernel", kernel, "sh", "-ec", &script]);
    let mut child = (vmprof.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).unwrap();
    let mut printed = String::new();
    for line in BufReader::new(child.stdout.take().unwrap()).lines() {
        match &*line.unwrap() {
            "turn" => {
                meanwhile();
                writeln!(child.stdin.as_mut().unwrap()).unwrap();
            }
            line => printed += &format!("{line}\n"),
        }
    }
    assert!(child.wait().unwrap().success(), "{printed}");
    printed
}

#[test]
fn lines_that_both_sides_append_are_all_kept() {
    for kernel in KERNELS {
        let scratch = Scratch::new();
        let script =
            "exec 3>>log; for i in 1 2 3; do echo guest >&3; turn; done; echo guest >&3; cat log";
        let seen = in_turns(&scratch, kernel, script, || {
            let log = OpenOptions::new().append(true).open(scratch.path("log"));
            log.unwrap().write_all(b"the host\n").unwrap();
        });
        let expected = "guest\nthe host\n".repeat(3) + "guest\n";
        assert_eq!(fs::read_to_string(scratch.path("log")).unwrap(), expected);
        assert_eq!(seen, expected);
    }
}

#[test]
fn an_open_file_outlives_its_replacement_and_a_closed_one_is_replaced_at_once() {
    let scratch = Scratch::new();
    scratch.sh("echo old >open; echo old >closed");
    let script = "exec 3<open; cat closed; turn; cat closed; cat <&3; exec 3<&-; cat open";
    let seen = in_turns(&scratch, KERNELS[1], script, || {
        scratch.sh("for name in open closed; do echo new >saved; mv saved $name; done");
    });
    assert_eq!(seen, "old\nnew\nold\nnew\n");
}

#[test]
fn the_callers_umask_holds_unless_the_run_is_deterministic() {
    let scratch = Scratch::new();
    let script = format!(
        "umask 027; '{VMPROF}' run --rw . touch made; stat -c %a made
        '{VMPROF}' run --deterministic sh -c umask"
    );
    assert_eq!(scratch.sh(&script), "640\n0022\n");
}
