//! Long runs, many runs, and runs at once.

use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::{Ran, Scratch, VMPROF, repeat, workload};

/// A process's anonymous resident memory in KiB, while it lives.
fn anonymous_kib(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status
        .split_once("RssAnon:")?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

#[test]
fn ten_minutes_at_5_khz_on_four_vcpus_with_a_compile_and_the_guests_perf() {
    let scratch = Scratch::new();
    std::fs::copy(workload("split.c"), scratch.path("split.c")).unwrap();
    let script = "while :; do
            perf record -q -a -e cycles -F 99 -g -o /tmp/perf.data -- \
                sh -c 'seq 4 | xargs -P 4 -I N gcc -O2 -o /tmp/splitN split.c' && echo compiled
        done";
    let mut vmprof = scratch.command(VMPROF);
    vmprof.args([
        "record",
        "-U",
        "-F",
        "5000",
        "--vcpus",
        "4",
        "--memory",
        "2G",
        "--timeout",
        "10m",
    ]);
    vmprof.args(["--console", "console.log", "sh", "-c", script]);
    let mut child = vmprof
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // What follows the timeout is left out: its report reads symbols anew, for a moment.
    let (mut memory, started) = (Vec::new(), Instant::now());
    while child.try_wait().unwrap().is_none() && started.elapsed() < Duration::from_secs(600) {
        memory.extend(anonymous_kib(child.id()));
        std::thread::sleep(Duration::from_secs(1));
    }

    let ran = Ran::from(child.wait_with_output().unwrap()).with_status(124);
    let compiles = ran.text().matches("compiled").count();
    assert!(compiles >= 2, "{}", ran.stderr);
    let console = std::fs::read_to_string(scratch.path("console.log")).unwrap();
    for fault in [
        "BUG:",
        "Oops",
        "WARNING",
        "Call Trace",
        "unknown reason",
        "unchecked MSR",
    ] {
        assert!(!console.contains(fault), "{console}");
    }

    let info = scratch.vmprof(&["info", "--json"]).ok().stdout;
    let info: serde_json::Value = serde_json::from_slice(&info).unwrap();
    let count = |fate: &str| info["samples"][fate].as_u64().unwrap();
    assert_eq!(
        count("taken"),
        ["written", "idle", "filtered", "lost"]
            .map(count)
            .iter()
            .sum::<u64>()
    );
    // Every tick of every vCPU was taken, or counted as missed or as the emulated host's own.
    let ticks = 4 * info["duration_ns"].as_u64().unwrap() / 200_000;
    let [missed, hosts] = ["missed_ticks", "host_ticks"].map(|name| info[name].as_u64().unwrap());
    assert!(
        (count("taken") + missed + hosts).abs_diff(ticks) < ticks / 1000,
        "{info}"
    );

    let peak = |part: &[u64]| part.iter().copied().max().unwrap();
    let (early, late) = memory.split_at(memory.len() / 2);
    println!(
        "{compiles} rounds; front end: {} KiB, then {} KiB\n{info}",
        peak(early),
        peak(late)
    );
    assert!(peak(late) <= peak(early) + (16 << 10));
}

#[test]
fn fifty_runs_in_a_row() {
    let scratch = Scratch::new();
    for run in 0..50 {
        let (kernel, vcpus) = (["6.1", "6.12"][run % 2], ["1", "2"][run / 2 % 2]);
        let script = format!("echo {run}; exit {run}");
        let ran = scratch.vmprof(&[
            "record", "-U", "--kernel", kernel, "--vcpus", vcpus, "sh", "-c", &script,
        ]);
        assert_eq!(
            ran.with_status(run.try_into().unwrap()).text(),
            format!("{run}\n")
        );
        assert_eq!(scratch.read("vmprof.data").info["finished"], true);
    }
}

#[test]
fn several_runs_share_an_empty_cache() {
    let scratch = Scratch::new();
    std::thread::scope(|scope| {
        for (run, kernel) in ["6.12", "6.12", "6.1", "6.1"].into_iter().enumerate() {
            let mut vmprof = scratch.command(VMPROF);
            vmprof.env("VMPROF_CACHE", scratch.path("cache"));
            vmprof.args([
                "record",
                "-o",
                &format!("{run}.data"),
                "--kernel",
                kernel,
                "uname",
                "-r",
            ]);
            scope.spawn(move || {
                assert!(
                    Ran::of(&mut vmprof)
                        .ok()
                        .text()
                        .starts_with(&format!("{kernel}."))
                )
            });
        }
    });
}

#[test]
fn ten_deterministic_runs_on_two_vcpus_are_identical() {
    repeat::assert_runs_are_identical(&Scratch::new(), 10, 2, None);
}
