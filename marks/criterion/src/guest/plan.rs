//! Which benchmarks to run and how, from Criterion's command line.

use criterion::BenchmarkFilter;
use regex::Regex;

use super::run::Run;

/// Criterion's options whose value may be the next argument, which is then no filter.
const OPTIONS_WITH_VALUES: &[&str] = &[
    "-b",
    "-c",
    "-s",
    "--baseline",
    "--baseline-lenient",
    "--color",
    "--colour",
    "--confidence-level",
    "--format",
    "--load-baseline",
    "--measurement-time",
    "--noise-threshold",
    "--nresamples",
    "--output-format",
    "--plotting-backend",
    "--profile-time",
    "--sample-size",
    "--save-baseline",
    "--significance-level",
    "--warm-up-time",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Measure,
    Test,
    List,
}

pub struct Plan {
    pub mode: Mode,
    pub filter: BenchmarkFilter,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            mode: Mode::Measure,
            filter: BenchmarkFilter::AcceptAll,
        }
    }
}

impl Plan {
    /// Ignores the options that steer statistics and reports.
    pub fn from_arguments(mut arguments: impl Iterator<Item = String>) -> Self {
        let mut flags = Vec::new();
        let mut pattern = None;
        while let Some(argument) = arguments.next() {
            if OPTIONS_WITH_VALUES.contains(&argument.as_str()) {
                arguments.next();
            } else if argument.starts_with('-') {
                flags.push(argument);
            } else {
                pattern = Some(argument);
            }
        }
        let has = |wanted: &str| flags.iter().any(|flag| flag == wanted);
        // `cargo bench` passes --bench, and `cargo test` does not.
        let mode = if has("--list") {
            Mode::List
        } else if has("--bench") && !has("--test") {
            Mode::Measure
        } else {
            Mode::Test
        };
        let filter = match pattern {
            _ if has("--ignored") => BenchmarkFilter::RejectAll,
            Some(id) if has("--exact") => BenchmarkFilter::Exact(id),
            Some(pattern) => pattern_filter(&pattern),
            None => BenchmarkFilter::AcceptAll,
        };
        Self { mode, filter }
    }

    /// Calls `benchmark` at most once, since what it does before its loop may be slow.
    pub fn run(&self, id: &str, benchmark: impl FnOnce(&Run)) {
        if !self.selects(id) {
            return;
        }
        match self.mode {
            Mode::Measure => benchmark(&Run::Region(id.to_owned())),
            Mode::Test => {
                println!("Testing {id}");
                benchmark(&Run::Test);
                println!("Success");
            }
            Mode::List => println!("{id}: benchmark"),
        }
    }

    fn selects(&self, id: &str) -> bool {
        match &self.filter {
            BenchmarkFilter::AcceptAll => true,
            BenchmarkFilter::Regex(pattern) => pattern.is_match(id),
            BenchmarkFilter::Exact(wanted) => wanted == id,
            BenchmarkFilter::RejectAll => false,
        }
    }
}

pub fn pattern_filter(pattern: &str) -> BenchmarkFilter {
    match Regex::new(pattern) {
        Ok(pattern) => BenchmarkFilter::Regex(pattern),
        Err(error) => panic!("the filter {pattern:?} is no regular expression: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(arguments: &str) -> Plan {
        Plan::from_arguments(arguments.split_whitespace().map(str::to_owned))
    }

    #[test]
    fn measures_only_for_cargo_bench() {
        for (arguments, mode) in [
            ("--bench", Mode::Measure),
            ("", Mode::Test),
            ("--test --bench", Mode::Test),
            ("--list --format terse --bench", Mode::List),
        ] {
            assert_eq!(plan(arguments).mode, mode, "{arguments}");
        }
    }

    #[test]
    fn filters_as_criterion_does() {
        for (arguments, selected) in [
            ("--bench", [true, true]),
            ("--save-baseline main --sample-size=10", [true, true]),
            ("sort/1", [true, true]),
            ("--noplot 0$", [false, true]),
            ("--exact sort/1", [true, false]),
            ("sort --ignored", [false, false]),
        ] {
            let found = ["sort/1", "sort/10"].map(|id| plan(arguments).selects(id));
            assert_eq!(found, selected, "{arguments}");
        }
    }
}
