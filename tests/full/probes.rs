//! Probes in the functions that a busy guest runs most, whose first instructions all have to be moved.

use serde_json::Value;

use crate::support::{KERNELS, Scratch};

const FUNCTIONS: usize = 160;
const WORK: &str =
    "find /usr/include -name 's*.h' | head -200 | sort | xargs cat | gzip -1 >/tmp/all
    for turn in 1 2 3 4 5; do zcat /tmp/all | cksum; done";

#[test]
fn the_guest_does_the_same_work_under_any_probe_that_is_accepted() {
    let scratch = Scratch::new();
    for kernel in KERNELS {
        let guest = ["--kernel", kernel, "--vcpus", "2", "sh", "-ec", WORK];
        let (plain, _) = scratch.record_densely(&guest);
        let report = scratch
            .vmprof(&["report", "--json", "--no-inline"])
            .ok()
            .stdout;
        let report: Value = serde_json::from_slice(&report).unwrap();
        let rows = report["events"][0]["rows"].as_array().unwrap().iter();
        let probes: Vec<_> = (rows.filter(|it| it["module"] == "[kernel]").take(FUNCTIONS))
            .map(|it| format!("probe:{}", it["symbol"].as_str().unwrap()))
            .collect();
        let mut called = 0;
        for mut probes in probes.chunks(16).map(<[_]>::to_vec) {
            loop {
                let stat = ["stat", "--json", "-o", "counts", "-e", &probes.join(",")];
                let ran = scratch.vmprof(&[&stat[..], &guest].concat());
                let is_refused = |it: &String| ran.stderr.contains(&format!("cannot use {it}:"));
                let Some(refused) = probes.iter().position(is_refused) else {
                    assert_eq!(ran.ok().stdout, plain.stdout, "{probes:?}");
                    break;
                };
                println!("{}", ran.stderr.lines().last().unwrap());
                probes.remove(refused);
            }
            let counts = std::fs::read(scratch.path("counts")).unwrap();
            let counts: Value = serde_json::from_slice(&counts).unwrap();
            called += (probes
                .iter()
                .filter(|it| counts["total"]["events"][it] != 0))
            .count();
        }
        println!("{kernel}: {called} of {FUNCTIONS} were probed and called");
        assert!(called > FUNCTIONS * 2 / 3);
    }
}
