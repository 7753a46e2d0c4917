//! Hosts that these tests do not run on, posed by the emulated host or by a guest.

use std::fs;

use serde_json::Value;

use crate::support::posing::assert_perf_works_on;
use crate::support::{Scratch, VMPROF};

#[test]
#[ignore = "one kernel for each case is enough for `make test`; `make test-full` runs this"]
fn the_guests_perf_works_on_alder_lake() {
    assert_perf_works_on(6, 0x97, "6.1");
}

#[test]
fn the_guests_perf_works_on_meteor_lake() {
    assert_perf_works_on(6, 0xaa, "6.12");
}

#[test]
fn guest_ram_is_aligned_for_huge_pages() {
    // Between two sizes, a small mapping moves the next one off the boundary.
    let held: Vec<_> = (1..=4)
        .map(|gib| (vmm::GuestRam::new(gib << 30).unwrap(), vec![0u8; 300 << 10]))
        .collect();
    let (smaps, mut start) = (fs::read_to_string("/proc/self/smaps").unwrap(), 0);
    let mut advised = Vec::new();
    for line in smaps.lines() {
        if let Some(Ok(address)) = (line.split_once('-')).map(|it| u64::from_str_radix(it.0, 16)) {
            start = address;
        } else if line.starts_with("VmFlags:") && line.contains(" hg") {
            advised.push(start % (2 << 20));
        }
    }
    assert!(!advised.is_empty() && !held.is_empty());
    assert!(advised.iter().all(|&offset| offset == 0), "{advised:x?}");
}

/// Later kernels align a large mapping unasked.
#[test]
fn guest_ram_is_aligned_on_linux_6_1() {
    let this = std::env::current_exe().unwrap();
    let test = "hardware::guest_ram_is_aligned_for_huge_pages";
    let ran = Scratch::new().vmprof(&["run", "--kernel", "6.1", this.to_str().unwrap(), test]);
    assert!(ran.ok().text().contains("1 passed"));
}

/// The guest is the host here: it has a PMU, and a kernel that decides who may use it.
#[test]
fn user_mode_events_are_offered_at_paranoid_2() {
    let scratch = Scratch::new();
    fs::copy(VMPROF, scratch.path("vmprof")).unwrap();
    let script = "for level in 1 2 3; do
            sysctl -q kernel.perf_event_paranoid=$level
            setpriv --reuid 65534 ./vmprof list --host kvm --json
        done";
    let listings = scratch.vmprof(&["run", "sh", "-ec", script]).ok().stdout;
    let counted = |listing: Result<Vec<Value>, _>| -> Vec<_> {
        let events = listing.unwrap().into_iter();
        let by_pmu = events.filter(|event| event["source"] == "host-pmu");
        let names = by_pmu.map(|event| event["name"].as_str().unwrap().to_owned());
        names.filter(|name| name.starts_with("instr")).collect()
    };
    let stream = serde_json::Deserializer::from_slice(&listings).into_iter();
    let by_level: Vec<_> = stream.map(counted).collect();
    assert_eq!(by_level, [&["instructions"][..], &["instructions:u"], &[]]);
}

/// The exit status, and each test's name and status.
fn self_test(options: &[&str]) -> (Option<i32>, String) {
    let ran = Scratch::new().vmprof(&[&["doctor", "--self-test", "--json"], options].concat());
    println!("{}{}", ran.text(), ran.stderr);
    let report: Value = serde_json::from_slice(&ran.stdout).unwrap();
    let tests = report["self_test"]["tests"].as_array().unwrap().iter();
    let results: Vec<_> = tests
        .map(|it| format!("{} {}", it["name"], it["status"]))
        .collect();
    (ran.status, results.join(", ").replace('"', ""))
}

#[test]
#[ignore = "it takes a minute; `make test-full` runs it"]
fn the_self_test_passes_and_says_what_it_left_out() {
    let expected = "user-stacks pass, kernel-stacks pass, shares pass, pause pass, guest-perf pass, \
        pmis pass, counter-samples pass, tsc-ticks pass, instructions skip";
    assert_eq!(
        self_test(&["--host", "emulated"]),
        (Some(0), expected.into())
    );
}

#[test]
fn the_self_test_fails_where_no_guest_runs() {
    let (status, results) = self_test(&["--host", "emulated", "--kernel", "/bin/sh"]);
    assert_eq!((status, results.matches(" fail").count()), (Some(1), 8));
}
