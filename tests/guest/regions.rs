//! Exact counts of regions, seeds, and the gate on both.

use serde_json::Value;

use crate::support::{KERNELS, Scratch, workload};

fn weight(row: &Value) -> u64 {
    assert_eq!(row["exact"], true, "{row}");
    row["weight"].as_u64().unwrap()
}

/// Each of a library's marks leaves a few instructions, and this program's loops have a few more.
#[track_caller]
fn assert_counts(scratch: &Scratch, file: &str, expected: &[(&str, u64, u64)]) {
    let regions = scratch.regions(file);
    for &(name, instructions, marks) in expected {
        let range = instructions..instructions + 10 * marks;
        assert!(range.contains(&weight(&regions[name])), "{}", regions[name]);
    }
}

const MARKED_BY_LIBRARY: [(&str, u64, u64); 5] = [
    ("small", 10_000, 2),
    ("outer", 30_000_000, 82),
    ("inner", 20_000_000, 80),
    ("left", 30_000_000, 2),
    ("right", 20_000_000, 2),
];

#[test]
fn counts_are_exact_with_no_option_and_leave_out_marks_ticks_and_other_threads() {
    let scratch = Scratch::new();
    scratch.compile_with_marks("regions.c", "regions", &[]);
    for kernel in KERNELS {
        scratch
            .vmprof(&[
                "record",
                "--host",
                "emulated",
                "--kernel",
                kernel,
                "./regions",
            ])
            .ok();
        assert_counts(&scratch, "vmprof.data", &MARKED_BY_LIBRARY);
        assert_counts(&scratch, "vmprof.data", &[("written", 10_000, 2)]);
    }
    // What is skipped is in no sample either.
    let regions = scratch.regions("vmprof.data");
    assert!(
        (15..26).contains(&regions["inner"]["samples"].as_u64().unwrap()),
        "{regions:?}"
    );
    assert!(
        (50_000_000..51_000_000).contains(&weight(&regions["both"])),
        "{regions:?}"
    );
}

#[test]
#[ignore = "it takes half a minute; `make test-full` runs it"]
fn regions_run_side_by_side_on_two_vcpus_and_one_of_ten_thousand_instructions_is_gated() {
    let scratch = Scratch::new();
    for (file, extra) in [("old.data", "-DEXTRA=0"), ("new.data", "-DEXTRA=200")] {
        scratch.compile_with_marks("regions.c", "regions", &[extra]);
        scratch.record_as(file, "--vcpus 2 ./regions");
    }
    assert_counts(&scratch, "old.data", &MARKED_BY_LIBRARY);
    // Its writer does not wait, so on two vCPUs no count is that of the mark.
    assert_eq!(scratch.regions("old.data")["written"]["exact"], false);
    let (passed, others) = scratch.judge("old.data", "new.data");
    let verdicts: Vec<_> = others
        .iter()
        .map(|(name, row)| format!("{name} {}", row["verdict"]))
        .collect();
    assert_eq!(
        (passed, verdicts.join(", ")),
        (5, r#"small "fail", written "unresolved""#.into())
    );
}

#[test]
fn interrupts_that_nest_and_marks_that_are_preempted_leave_nothing_in_a_count() {
    let scratch = Scratch::new();
    scratch.compile_with_marks("crowded.c", "crowded", &[]);
    for vcpus in [1, 2] {
        scratch.record_as("vmprof.data", &format!("--vcpus {vcpus} ./crowded"));
        let row = &scratch.regions("vmprof.data")["crowded"];
        assert!(weight(row) > 5_000_000, "{row}");
        assert_eq!(row["kernel_weight"], 0, "on {vcpus}: {row}");
    }
}

#[test]
fn of_a_mark_from_the_shell_only_the_shells_own_fork_is_counted() {
    let scratch = Scratch::new();
    scratch.write(
        "marks.sh",
        "vmprof-mark begin empty; vmprof-mark end empty
        vmprof-mark --pid $$ begin shell; vmprof-mark begin all
        seq 100000 >/dev/null
        vmprof-mark end all; vmprof-mark --pid $$ end shell",
    );
    scratch.record_as("vmprof.data", "sh marks.sh");
    let regions = scratch.regions("vmprof.data");
    let [empty, shell, all] = ["empty", "shell", "all"].map(|it| weight(&regions[it]));
    assert!(
        empty < 150_000 && shell < 600_000 && all > 2_000_000,
        "{regions:?}"
    );
}

#[test]
#[ignore = "it takes half a minute; `make test-full` runs it"]
fn a_change_that_only_the_caches_see_and_one_wholly_in_the_kernel_both_fail() {
    let scratch = Scratch::new();
    scratch.compile_with_marks("hidden.c", "hidden", &[]);
    for change in ["none", "columns", "kernel"] {
        scratch.record_as(
            change,
            &format!("-e estimated-cycles,instructions:u -F 4999 ./hidden {change}"),
        );
    }
    let check = |event, new| {
        let options = ["--by", "region", "--max-regression", "1", "-e", event];
        scratch.vmprof(&[&["check", "--baseline", "none", new][..], &options].concat())
    };
    for (change, cause) in [
        ("columns", " in walk at hidden.c:16"),
        ("kernel", "under fill at hidden.c:21"),
    ] {
        check("instructions:u", change).ok();
        let verdict = check("estimated-cycles", change).with_status(3).text();
        assert!(
            verdict.starts_with("FAIL: 1 region over the limit, 1 within")
                && verdict.contains(cause),
            "{verdict}"
        );
    }
}

#[test]
fn a_seed_gives_the_same_bytes_from_every_source_whatever_else_is_done() {
    let scratch = Scratch::new();
    scratch.compile("draws.cpp", "draws", &["-lstdc++"]);
    scratch.sh("cp draws another-build");
    let draws = |arguments: &[&str]| {
        let printed = scratch
            .vmprof(&[&["run", "--deterministic"], arguments].concat())
            .ok()
            .text();
        printed
            .split_whitespace()
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let first = draws(&["./draws"]);
    assert_eq!(first, draws(&["--seed", "1", "./another-build", "busy"]));
    let other = draws(&["--seed", "2", "./draws"]);
    assert!(
        first.len() == 4 && first.iter().all(|it| !other.contains(it)),
        "{first:?} {other:?}"
    );

    let twice = draws(&["sh", "-c", "./draws; ./draws; true"]);
    assert!(
        twice[..4].iter().all(|it| !twice[4..].contains(it)),
        "{twice:?}"
    );
    assert_eq!(
        twice,
        draws(&[
            "sh",
            "-c",
            "ls /usr/bin | sort >/dev/null; ./draws; ./draws; true"
        ])
    );

    let refusal = scratch
        .vmprof(&["run", "--seed", "2", "true"])
        .with_status(125);
    assert!(refusal.stderr.contains("add --deterministic"));
}

#[test]
fn a_tenth_more_work_is_found_among_seeds_that_move_it_far_more() {
    let scratch = Scratch::new();
    let source = workload("collisions.rs");
    scratch.sh(&format!(
        "mkdir old new; rustc -O --edition 2021 '{}'",
        source.display()
    ));
    for seed in 1..=3 {
        scratch.record_as(
            &format!("old/{seed}.data"),
            &format!("--seed {seed} ./collisions"),
        );
        scratch.record_as(
            &format!("new/{seed}.data"),
            &format!("--seed {seed} ./collisions more"),
        );
    }
    let costs =
        [1, 2, 3].map(|seed| weight(&scratch.regions(&format!("old/{seed}.data"))["first"]));
    assert!(
        costs.iter().max().unwrap() * 5 > costs.iter().min().unwrap() * 6,
        "{costs:?}"
    );
    let row = &scratch.judge("old", "new").1["first"];
    let [change, error] = ["change_percent", "error_percent"].map(|it| row[it].as_f64().unwrap());
    assert!((change - 10.0).abs() < 0.5 && error < 1.0, "{row}");
}
