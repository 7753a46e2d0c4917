//! How often `diff` calls two runs of one workload changed, and what marks and seeded draws cost.

use crate::support::Scratch;
use crate::timing::{median, timed};

const PAIRS: usize = 20;

/// Each run is compared with the next, on the default clock and with fresh randomness.
pub fn false_alarms(scratch: &Scratch) {
    let medley = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/medley.py");
    scratch.copy_example("google-benchmark");
    scratch.sh("make -C examples/google-benchmark");
    let suite = [
        "examples/google-benchmark/suite",
        "--benchmark_min_time=0.005",
    ];
    for (command, by) in [
        (&["./gated"][..], "symbol"),
        (&["-U", "/usr/bin/python3", medley], "symbol"),
        (&suite, "region"),
    ] {
        let file = |run: usize| format!("{run}.data");
        for run in 0..=PAIRS {
            scratch
                .vmprof(&[&["record", "--host=emulated", "-o", &file(run)], command].concat())
                .ok();
        }
        let changed = (0..PAIRS).filter(|&run| {
            let diff = scratch.vmprof(&[
                "diff",
                "--by",
                by,
                "--format=json",
                &file(run),
                &file(run + 1),
            ]);
            serde_json::from_slice::<serde_json::Value>(&diff.ok().stdout).unwrap()["changed"]
                == true
        });
        println!(
            "diff --by {by} called {} of {PAIRS} pairs changed: {command:?}",
            changed.count()
        );
    }
}

pub fn marks_and_draws(scratch: &Scratch) {
    const TIMES: u32 = 2000;
    scratch.write(
        "marks.sh",
        "for i in $(seq $1); do echo begin a; echo end a; done >/dev/vmprof-mark",
    );
    let seconds = |arguments: &str| {
        let arguments: Vec<_> = arguments.split(' ').collect();
        median(
            (0..3)
                .map(|_| timed(|| scratch.vmprof(&arguments).ok()).0)
                .collect(),
        )
    };
    let each_ms = |command: &str, times: u32| {
        let [few, many] = [1, times + 1].map(|it| seconds(&command.replace('N', &it.to_string())));
        (many - few) * 1000.0 / f64::from(times)
    };
    let mark = each_ms("record --deterministic sh marks.sh N", TIMES) / 2.0;
    let draws = "dd if=/dev/urandom of=/dev/null bs=16 count=N";
    let [seeded, plain] = ["--deterministic", "--host=emulated"]
        .map(|mode| each_ms(&format!("run {mode} {draws}"), 10 * TIMES));
    println!("a mark: {mark:.2} ms; a draw: {seeded:.3} ms with a seed, and {plain:.3} ms without");
}
