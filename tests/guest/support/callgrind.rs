//! Sets a profile beside callgrind's exact count of the same command.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Ran, Recording, Sample, Scratch};

/// Has libc copy and fill by vectors, as it does on the emulated CPU, so that both run the same code.
pub(super) const NO_STRING_MOVES: &str =
    "glibc.cpu.x86_rep_movsb_threshold=0x7fffffff:glibc.cpu.x86_rep_stosb_threshold=0x7fffffff";

/// A Python program that does the work of `medley.py` so many times.
pub fn repeated_medley(times: u32) -> String {
    let medley = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/medley.py");
    format!("import runpy\nfor _ in range({times}): runpy.run_path({medley:?})")
}

/// Instructions in user mode, by the file name of their module.
pub struct ByModule(BTreeMap<String, f64>);

impl ByModule {
    fn add(&mut self, module: &str, instructions: f64) {
        let name = Path::new(module).file_name().unwrap_or_default();
        *self.0.entry(name.display().to_string()).or_default() += instructions;
    }

    pub fn by_callgrind(scratch: &Scratch, command: &[&str]) -> Self {
        let mut valgrind = scratch.command("valgrind");
        valgrind.args([
            "--tool=callgrind",
            "--callgrind-out-file=callgrind.out",
            "--compress-strings=no",
        ]);
        valgrind.env("GLIBC_TUNABLES", NO_STRING_MOVES);
        Ran::of(valgrind.args(command)).ok();
        let text = std::fs::read_to_string(scratch.path("callgrind.out")).unwrap();
        let (mut counts, mut module, mut lines) = (Self(BTreeMap::new()), "", text.lines());
        while let Some(line) = lines.next() {
            if let Some(path) = line.strip_prefix("ob=") {
                module = path;
            } else if line.starts_with("calls=") {
                // The next line has the callee's cost.
                lines.next();
            } else if line.starts_with(|c: char| c.is_ascii_digit() || "+-*".contains(c)) {
                counts.add(module, line.split(' ').nth(1).unwrap().parse().unwrap());
            }
        }
        counts
    }

    pub fn by_vmprof(recording: &Recording, process: &str) -> Self {
        let mut counts = Self(BTreeMap::new());
        for sample in recording.select(|it| it.process == process && it.mode == "user") {
            counts.add(&sample.frames[0].module, sample.weight as f64);
        }
        counts
    }

    pub fn total(&self) -> f64 {
        self.0.values().sum()
    }

    /// The differences between the two shares of each module, added up, in percentage points.
    pub fn points_from(&self, other: &Self) -> f64 {
        let mut differences = BTreeMap::<&str, f64>::new();
        for (counts, sign) in [(self, 100.0), (other, -100.0)] {
            for (module, count) in &counts.0 {
                *differences.entry(module).or_default() += sign * count / counts.total();
            }
        }
        println!("{differences:+.2?}");
        differences.values().map(|points| points.abs()).sum()
    }
}

/// The percentage of all samples that are in the guest's timer interrupt.
pub fn in_timer_interrupts(recording: &Recording) -> f64 {
    let is_timer = |sample: &Sample| sample.has("asm_sysvec_apic_timer_interrupt");
    100.0 * recording.select(is_timer).len() as f64 / recording.samples.len() as f64
}

/// The percentage of all ticks that were missed.
pub fn missed(recording: &Recording) -> f64 {
    let missed = recording.info["missed_ticks"].as_f64().unwrap();
    100.0 * missed / (missed + recording.count("taken") as f64)
}
