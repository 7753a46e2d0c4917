//! `--deterministic`, and the regression gate that it makes possible.

use std::path::Path;

use crate::support::{Scratch, VMPROF, repeat, share};

#[test]
fn two_runs_are_identical() {
    repeat::assert_runs_are_identical(&Scratch::new(), 2, 1, None);
}

#[test]
#[ignore = "it boots twice; `make test-full` runs it"]
fn two_vcpus_take_even_turns_at_a_lock_and_do_the_same_cold_and_warm() {
    let scratch = Scratch::new();
    scratch.compile("contended.c", "contended", &["-pthread"]);
    let record = |start: &[&str]| {
        let machine = ["--deterministic", "--vcpus", "2", "-U"];
        scratch.record_densely(&[&machine, start, &["./contended"]].concat())
    };
    record(&[]);
    let ((warm_ran, warm), (cold_ran, cold)) = (record(&[]), record(&["--cold"]));
    assert_eq!(warm_ran.text(), cold_ran.text());
    assert_eq!(warm.info["samples_digest"], cold.info["samples_digest"]);

    // Each thread would hold the lock all the time, so the other waits for half of the work.
    let busy = warm.select(|sample| sample.has("take_turns"));
    let waiting = share(&busy, 400, |sample| sample.has("wait_for_lock"));
    let on_first = share(&busy, 400, |sample| sample.cpu == 0);
    assert!((35.0..65.0).contains(&waiting), "{waiting}");
    assert!((40.0..60.0).contains(&on_first), "{on_first}");
}

#[test]
#[ignore = "it takes half a minute; `make test-full` runs it"]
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
    // At this rate QEMU would deliver some interrupts twice, the second inside the first's handler.
    let is_interrupt = |name: &&str| *name == "asm_sysvec_apic_timer_interrupt";
    for sample in scratch.read("base.data").samples {
        let stack = sample.symbols();
        let is_nested = stack.iter().copied().filter(is_interrupt).count() > 1;
        assert!(!is_nested || sample.has("handle_softirqs"), "{stack:?}");
    }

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
        verdict.contains("under ksys_read [k]") && !verdict.contains("culprit"),
        "{verdict}"
    );
}

#[test]
fn the_example_benchmark_runs_under_vmprof_as_cargos_runner() {
    let scratch = Scratch::new();
    scratch.copy_example("runner");
    let vmprof_dir = Path::new(VMPROF).parent().unwrap().display();
    scratch.sh(&format!(
        "cd examples/runner; PATH='{vmprof_dir}':$PATH '{}' bench --quiet; mv vmprof.data ../..",
        env!("CARGO")
    ));
    let gate = [
        "check",
        "--baseline",
        "vmprof.data",
        "--region",
        "count",
        "--max-regression",
        "1",
    ];
    let verdict = scratch
        .vmprof(&[&gate[..], &["vmprof.data"]].concat())
        .ok()
        .text();
    assert!(verdict.contains("iteration"), "{verdict}");
    let over_budget = [
        &gate[..],
        &["--budget", "count::count_words=50", "vmprof.data"],
    ]
    .concat();
    scratch.vmprof(&over_budget).with_status(3);
}
