//! `-v` and `VMPROF_LOG`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::{Ran, Scratch, VMPROF};

#[test]
fn each_part_logs_when_asked_and_the_commands_own_flag_stays_its_own() {
    let scratch = Scratch::new();
    let run = |setting: &str, words: &str| {
        let mut vmprof = scratch.command(VMPROF);
        Ran::of(vmprof.env("VMPROF_LOG", setting).args(words.split(' ')))
    };
    let parts = |ran: &Ran| {
        [
            "INFO vmprof::",
            "INFO engine: ",
            "INFO agent: ",
            "DEBUG file_server",
        ]
        .map(|part| ran.stderr.contains(part))
    };
    let quiet = run("", "run --host emulated printf %s -v").ok();
    assert_eq!((quiet.text(), quiet.stderr), ("-v".into(), String::new()));
    assert_eq!(
        parts(&run("", "run -v true").ok()),
        [true, true, true, false]
    );
    assert_eq!(parts(&run("", "-vv run true").ok()), [true; 4]);
    assert_eq!(
        parts(&run("agent=info", "run true").ok()),
        [false, false, true, false]
    );

    let refused = run("loud", "-v run true").with_status(125).stderr;
    assert!(
        refused.starts_with("vmprof: cannot use VMPROF_LOG: "),
        "{refused}"
    );
}

#[test]
fn logs_do_not_change_a_deterministic_run() {
    let scratch = Scratch::new();
    let [quiet, logged] = [&[][..], &["-vvv"]].map(|logs| {
        let arguments = [
            &["record", "--deterministic", "-U", "-F", "5000"],
            logs,
            &["ls", "/"],
        ];
        scratch.vmprof(&arguments.concat()).ok();
        scratch.vmprof(&["export", "--format", "jsonl"]).ok().text()
    });
    assert!(quiet.lines().count() > 10 && quiet == logged);
}

#[test]
fn a_stuck_run_says_what_it_waits_for() {
    let scratch = Scratch::new();
    let mut vmprof = scratch.command(VMPROF);
    vmprof.args(["run", "-v", "--deterministic", "cat"]);
    let mut child = (vmprof.stdin(Stdio::piped()).stderr(Stdio::piped()))
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let is_holdup = |line: &String| line.contains("has been waiting") && line.ends_with("to Agent");
    assert!(lines.by_ref().take(200).any(|line| is_holdup(&line)));
    drop(child.stdin.take());
    lines.for_each(drop);
    assert!(child.wait().unwrap().success());
}
