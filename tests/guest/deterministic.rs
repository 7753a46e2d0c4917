//! `--deterministic`, and the regression gate that it makes possible.

use crate::support::{Scratch, repeat};

#[test]
fn two_runs_are_identical() {
    repeat::assert_runs_are_identical(2);
}

#[test]
fn check_passes_a_rebuild_and_names_what_got_slower_in_either_mode() {
    let scratch = Scratch::new();
    let record = |output: &str, flags: &[&str]| {
        scratch.compile("gated.c", "gated", flags);
        scratch
            .vmprof(&[
                "record",
                "--deterministic",
                "-F",
                "4999",
                "-o",
                output,
                "./gated",
            ])
            .ok();
    };
    let check = |new| {
        scratch.vmprof(&[
            "check",
            "--baseline",
            "base.data",
            "--max-regression",
            "1",
            new,
        ])
    };
    record("base.data", &[]);

    record("rebuilt.data", &["-no-pie", "-falign-functions=256"]);
    check("rebuilt.data").ok();

    // 2% of the instructions of a turn.
    record("slower.data", &["-DEXTRA=220000"]);
    let verdict = check("slower.data").with_status(3).text();
    assert!(
        verdict.contains("culprit") && !verdict.contains("steady"),
        "{verdict}"
    );

    record("small-reads.data", &["-DBUFFER=2048"]);
    let verdict = check("small-reads.data").with_status(3).text();
    assert!(
        verdict.contains("[kernel]") && !verdict.contains("culprit"),
        "{verdict}"
    );
}
