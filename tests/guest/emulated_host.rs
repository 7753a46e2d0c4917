//! Which QEMU is used, and what happens when it fails.

use crate::support::{Ran, Scratch, VMPROF};

#[test]
fn the_fetched_qemu_is_used_and_gets_cmpxchg16b_right() {
    let scratch = Scratch::new();
    scratch.compile("wide_swap.c", "swap", &[]);
    let script = "grep -o cx16 /proc/cpuinfo; cat /proc/sys/kernel/tainted; ./swap";
    let (ran, recording) = scratch.record_densely(&["--host", "emulated", "sh", "-ec", script]);
    assert_eq!(ran.text(), "cx16\n0\n1000000 1000000\n");
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    let fetched = images::Cache::open().unwrap().stored_qemu().unwrap();
    assert_eq!(recording.info["provenance"]["qemu"], fetched.version);
}

/// The system's QEMU stands behind a script that states a version, and fails as often as it is told.
#[test]
fn a_named_qemu_is_warned_of_tried_twice_and_outdates_its_snapshot_when_it_changes() {
    let scratch = Scratch::new();
    let cache = scratch.own_cache(true);
    let script = r#"#!/bin/sh
        cd "$(dirname "$0")"
        [ "$1" != --version ] || exec echo "QEMU emulator version $(cat version)"
        left=$(cat failures)
        [ "$left" = 0 ] || { echo $((left - 1)) >failures; echo planned failure >&2; exit 1; }
        exec qemu-system-x86_64 "$@""#;
    scratch.write("qemu", script);
    scratch.sh("chmod +x qemu");
    let run = |version: &str, failures: &str| {
        scratch.write("version", version);
        scratch.write("failures", failures);
        let mut vmprof = scratch.command(VMPROF);
        vmprof.args(["run", "--host", "emulated", "echo", "ran"]);
        vmprof.env("VMPROF_CACHE", &cache);
        Ran::of(vmprof.env("VMPROF_QEMU", scratch.path("qemu")))
    };
    let assert_said = |ran: &Ran, lines: &[&str]| {
        for line in lines {
            assert_eq!(ran.stderr.matches(line).count(), 1, "{}", ran.stderr);
        }
    };

    let ran = run("7.2.1", "1").ok();
    assert_eq!(ran.text(), "ran\n");
    assert_said(
        &ran,
        &["QEMU 7.2.1 from VMPROF_QEMU can", "trying once more"],
    );

    let ran = run("7.2.2", "3").with_status(125);
    assert_said(&ran, &["is stale", "trying once more", "planned failure"]);
    assert_eq!(scratch.sh("cat failures"), "1\n");
}
