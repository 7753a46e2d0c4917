//! The simulator beside valgrind's, and beside this machine's own processor.

use crate::support::cachegrind::{self, EVENTS, MEASURES, stat};
use crate::support::{Scratch, callgrind};
use crate::timing::{median, timed};

pub fn agreement(scratch: &Scratch) {
    cachegrind::compile_programs(scratch);
    scratch.compile("libraries.c", "libraries", &["-lm"]);
    let medley = callgrind::repeated_medley(2);
    for (name, command) in [
        ("matrix by rows", &["./matrix", "rows"][..]),
        ("matrix by columns", &["./matrix", "columns"]),
        ("libraries", &["./libraries", "30"]),
        ("lookups", &["./lookups", "1000000"]),
        ("Python", &["python3", "-c", &medley]),
    ] {
        let ours = stat(scratch, &format!("-e {EVENTS}"), command);
        let theirs = cachegrind::simulate(scratch, "cachegrind", command);
        println!("{name}:");
        for ((measure, ..), (ours, theirs)) in MEASURES
            .iter()
            .zip(cachegrind::side_by_side(&ours, &theirs))
        {
            let percent = 100.0 * (ours / theirs - 1.0);
            println!("  {measure}: {ours}, cachegrind {theirs}, {percent:+.2}%");
        }
    }
}

/// Whole commands, in turn.
pub fn speed(scratch: &Scratch) {
    scratch.compile("libraries.c", "libraries", &["-lm"]);
    let medley = callgrind::repeated_medley(6);
    let vmprof = |options: &str, command: &[&str]| {
        let options: Vec<_> = options.split(' ').collect();
        scratch
            .vmprof(&[&options[..], &["--host=emulated", "--"], command].concat())
            .ok();
    };
    vmprof("run", &["true"]);
    vmprof("run --simulate", &["true"]);
    for command in [&["python3", "-c", &medley][..], &["./libraries", "100"]] {
        let valgrind = |tool| drop(cachegrind::simulate(scratch, tool, command));
        let ways: [(&str, &dyn Fn()); 6] = [
            ("run", &|| vmprof("run", command)),
            ("stat, instructions", &|| {
                vmprof("stat -e instructions", command)
            }),
            ("stat", &|| {
                vmprof("stat -e instructions,cache-misses,branch-misses", command)
            }),
            ("cachegrind", &|| valgrind("cachegrind")),
            ("record", &|| {
                vmprof("record -U -e cache-misses,branch-misses", command)
            }),
            ("callgrind", &|| valgrind("callgrind")),
        ];
        let rounds = [(); 3].map(|()| ways.map(|(_, run)| timed(run).0));
        println!("{}:", command[0]);
        for (way, (name, _)) in ways.iter().enumerate() {
            println!(
                "  {name}: {:.1} s",
                median(rounds.map(|round| round[way]).into())
            );
        }
    }
}

/// How many times the slow way of each pair costs the fast one, without their preparation.
pub fn pairs(scratch: &Scratch) {
    scratch.compile("pairs.c", "pairs", &[]);
    for name in scratch.sh("./pairs").lines() {
        let [fast, slow] = ["fast", "slow"].map(|way| {
            let seconds = |_| {
                scratch
                    .sh(&format!("./pairs {name} {way}"))
                    .trim()
                    .parse()
                    .unwrap()
            };
            let count = |more: &[&str]| {
                let command = [&["./pairs", name, way], more].concat();
                let counts = stat(scratch, "-e instructions,estimated-cycles", &command);
                ["instructions", "estimated-cycles"]
                    .map(|it| counts["total"]["events"][it].as_f64().unwrap())
            };
            let (whole, preparation) = (count(&[]), count(&["skip"]));
            [
                median((0..15).map(seconds).collect()),
                whole[0] - preparation[0],
                whole[1] - preparation[1],
            ]
        });
        let [native, instructions, cycles] = [0, 1, 2].map(|at| slow[at] / fast[at]);
        println!(
            "{name}: native {native:.2}, instructions {instructions:.2}, estimated-cycles {cycles:.2}"
        );
    }
}
