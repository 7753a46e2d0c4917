//! Scripts' frames in a recording.

use std::path::Path;

use runtimes::{Language, Site};
use runtimes_harness::known::{Known, Tally};
use runtimes_harness::stack::ScriptStack;

use super::{Recording, Sample, Scratch, share};

impl Sample {
    pub fn script_stack(&self) -> ScriptStack {
        let frames = self.frames.iter().filter_map(|frame| {
            let language = match frame.language.as_deref()? {
                "python" => Language::Python,
                "java" => Language::Java,
                "javascript" => Language::JavaScript,
                "ruby" => Language::Ruby,
                other => panic!("{other} is no language"),
            };
            Some(Site {
                language,
                function: frame.symbol.clone().unwrap(),
                file: frame.file.clone().unwrap_or_else(|| frame.module.clone()),
                line: frame.line,
            })
        });
        ScriptStack {
            frames: frames.collect(),
            is_complete: self.is_complete(),
        }
    }
}

impl Recording {
    /// Checks the samples from the script's first spin to its last.
    #[track_caller]
    pub fn has_profile(&self, name: &str, known: &Known) {
        let mut tally = Tally::new(known);
        for sample in self.while_at(|sample| known.is_spinning(&sample.script_stack())) {
            tally.add(&sample.script_stack());
        }
        assert!(tally.samples() >= 2000, "{name}: {}", tally.samples());
        tally.check(name);
    }

    /// For each thread, all its samples from the first that is `at_work` to the last.
    pub fn while_at(&self, at_work: impl Fn(&Sample) -> bool) -> Vec<&Sample> {
        let mut spans = std::collections::HashMap::new();
        for sample in self.select(at_work) {
            spans.entry(sample.tid).or_insert((sample.time_ns, 0)).1 = sample.time_ns;
        }
        let span_of = |sample: &Sample| spans.get(&sample.tid).map(|&(first, last)| first..=last);
        self.select(|sample| span_of(sample).is_some_and(|span| span.contains(&sample.time_ns)))
    }

    /// Requires 99% of the samples to be complete, and beneath the function `entry`.
    #[track_caller]
    pub fn reaches(&self, what: &str, entry: &str, at_least: usize) {
        let samples = self.while_at(|sample| sample.has(entry));
        let share = share(&samples, at_least, |it| it.has(entry) && it.is_complete());
        println!("{what}: {share:.2}% of {} reach {entry}", samples.len());
        assert!(share >= 99.0, "{what}: {share:.2}%");
    }
}

impl Scratch {
    /// Records a known script for so many rounds, and checks its profile.
    #[track_caller]
    pub fn check_known(&self, name: &str, known: &Known, bin: &Path, rounds: u64) -> Recording {
        let command = known.command(bin, self.dir(), &[], rounds);
        let options = ["-U", "--"].into_iter();
        let arguments = Vec::from_iter(options.chain(command.iter().map(String::as_str)));
        let (_, recording) = self.record_densely(&arguments);
        recording.has_profile(name, known);
        recording
    }
}
