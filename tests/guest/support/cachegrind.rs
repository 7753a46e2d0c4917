//! Sets the simulator's counts beside cachegrind's, with the same caches.

use std::collections::HashMap;

use serde_json::Value;

use super::callgrind::NO_STRING_MOVES;
use super::{Ran, Scratch};

/// Those of user mode that cachegrind has too.
pub const EVENTS: &str = "instructions:u,L1-dcache-loads:u,L1-dcache-stores:u,\
    L1-dcache-load-misses:u,L1-dcache-store-misses:u,L1-icache-load-misses:u,cache-misses:u,\
    branches:u,branch-misses:u";

/// Each measure, with the events that add up to it here and in cachegrind.
pub const MEASURES: [(&str, &str, &str); 8] = [
    ("instructions", "instructions", "Ir"),
    (
        "L1D misses",
        "L1-dcache-load-misses L1-dcache-store-misses",
        "D1mr D1mw",
    ),
    ("loads", "L1-dcache-loads", "Dr"),
    ("stores", "L1-dcache-stores", "Dw"),
    ("L1I misses", "L1-icache-load-misses", "I1mr"),
    ("LL misses", "cache-misses", "ILmr DLmr DLmw"),
    ("branches", "branches", "Bc Bi"),
    ("branch misses", "branch-misses", "Bcm Bim"),
];

/// Runs `tool`, which is cachegrind or callgrind, with both simulations. Returns its totals by name.
pub fn simulate(scratch: &Scratch, tool: &str, command: &[&str]) -> HashMap<String, f64> {
    let options = format!(
        "--tool={tool} --{tool}-out-file=totals.out --cache-sim=yes --branch-sim=yes \
         --trace-children=yes --I1=32768,8,64 --D1=32768,8,64 --LL=8388608,16,64"
    );
    let mut valgrind = scratch.command("valgrind");
    valgrind
        .env("GLIBC_TUNABLES", NO_STRING_MOVES)
        .env("PYTHONHASHSEED", "0");
    Ran::of(valgrind.args(options.split(' ')).args(command)).ok();
    let text = std::fs::read_to_string(scratch.path("totals.out")).unwrap();
    let words = |key| {
        text.lines()
            .find_map(|it| it.strip_prefix(key))
            .unwrap()
            .split_whitespace()
    };
    let totals = words("summary:").map(|total| total.parse().unwrap());
    words("events:").map(String::from).zip(totals).collect()
}

/// The totals of `vmprof stat OPTIONS --json -- COMMAND`.
pub fn stat(scratch: &Scratch, options: &str, command: &[&str]) -> Value {
    let fixed = "stat --host emulated --json -o counts.json --env PYTHONHASHSEED=0";
    let arguments: Vec<_> = (fixed.split(' ').chain(options.split(' ')))
        .chain(["--"])
        .chain(command.iter().copied())
        .collect();
    scratch.vmprof(&arguments).ok();
    serde_json::from_slice(&std::fs::read(scratch.path("counts.json")).unwrap()).unwrap()
}

/// For each of [`MEASURES`], our count and cachegrind's.
pub fn side_by_side(ours: &Value, theirs: &HashMap<String, f64>) -> [(f64, f64); 8] {
    let our = |event| {
        ours["total"]["events"][format!("{event}:u")]
            .as_f64()
            .unwrap()
    };
    MEASURES.map(|(_, here, there)| {
        (
            here.split(' ').map(our).sum(),
            there.split(' ').map(|event| theirs[event]).sum(),
        )
    })
}

/// Builds `matrix` and `lookups`.
pub fn compile_programs(scratch: &Scratch) {
    scratch.compile("matrix.c", "matrix", &[]);
    let source = super::workload("lookups.rs");
    Ran::of(
        scratch
            .command("rustc")
            .args(["--edition=2021", "-O"])
            .arg(source),
    )
    .ok();
}
