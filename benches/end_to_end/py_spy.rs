//! vmprof and py-spy watch one run of a Flask server. It has one worker, since py-spy also counts one that waits
//! for the CPU.

use std::collections::{BTreeSet, HashMap};

use runtimes_harness::installed;

use crate::support::{Scratch, workload};

/// Shares are of the samples beneath this function.
const ROOT: &str = "wsgi_app";

/// For each function, the samples that have it on their stack. py-spy's names are not qualified.
#[derive(Default)]
struct Totals(HashMap<String, f64>);

impl Totals {
    /// `stack` starts at the leaf.
    fn add<'a>(&mut self, stack: impl Iterator<Item = &'a str>, count: f64) {
        let stack = Vec::from_iter(stack);
        let depth = stack.iter().position(|&it| it == ROOT);
        for function in BTreeSet::from_iter(&stack[..depth.map_or(0, |it| it + 1)]) {
            *self.0.entry(function.to_string()).or_default() += count;
        }
    }

    fn percent(&self, function: &str) -> f64 {
        100.0 * self.0.get(function).unwrap_or(&0.0) / self.0[ROOT]
    }
}

pub fn agreement(scratch: &Scratch) {
    let py_spy = installed::conda_forge("py-spy").join("py-spy");
    // py-spy can fail once its command has ended, and falls behind at higher rates.
    let script = format!(
        "{py_spy:?} record -r 200 -s -f raw -o spy.txt -- python3 {:?} 2000 1 || true",
        workload("scripts/server.py")
    );
    let (_, recording) = scratch.record(&["-U", "--rw", ".", "sh", "-c", &script]);

    let (mut ours, mut theirs) = (Totals::default(), Totals::default());
    for sample in &recording.samples {
        let frames = sample.script_stack().frames;
        let names = frames.iter().flat_map(|it| it.function.rsplit('.').next());
        ours.add(names, 1.0);
    }
    let folded = std::fs::read_to_string(scratch.path("spy.txt")).unwrap();
    for (stack, count) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        let names = stack.rsplit(';').flat_map(|it| it.split(" (").next());
        theirs.add(names, count.parse().unwrap());
    }

    let (samples, peer_samples) = (ours.0[ROOT], theirs.0[ROOT]);
    println!("beneath {ROOT}: vmprof has {samples} samples, and py-spy {peer_samples}");
    for function in ["handle", "spectrum", "fft2", "describe", "jsonify"] {
        let (share, peer_share) = (ours.percent(function), theirs.percent(function));
        println!("{function}: vmprof {share:.1}%, py-spy {peer_share:.1}%");
    }
    let apart = |function: &String| (ours.percent(function) - theirs.percent(function)).abs();
    let functions = BTreeSet::from_iter(ours.0.keys().chain(theirs.0.keys()));
    let count = functions.len();
    let worst = (functions.into_iter()).max_by(|a, b| apart(a).total_cmp(&apart(b)));
    let worst = worst.unwrap();
    println!(
        "of {count} functions, {worst} is furthest apart: {:.1} points",
        apart(worst)
    );
}
