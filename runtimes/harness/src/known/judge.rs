//! Holds samples against a script's known profile.

use std::collections::HashMap;

use runtimes::Site;

use super::{Case, Expected, Known};
use crate::stack::ScriptStack;

const EXACT_PERCENT: f64 = 99.0;
const POINTS: f64 = 3.0;

impl Known {
    fn is_at(&self, expected: &Expected, site: &Site) -> bool {
        let is_there = |lines: &std::ops::RangeInclusive<u32>| {
            site.file.rsplit('/').next() == Some(self.script)
                && site.line.is_some_and(|line| lines.contains(&line))
        };
        site.function == expected.function && expected.lines.as_ref().is_none_or(is_there)
    }

    /// The case whose stack this is, exactly.
    pub fn case_of(&self, stack: &ScriptStack) -> Option<usize> {
        let is_of = |case: &Case| {
            let (own, outer) = stack.frames.split_at_checked(case.frames.len())?;
            let is_the_runtimes = |site: &Site| {
                !site.file.ends_with(self.script) && site.function != Site::UNREADABLE
            };
            let matches = |(expected, site)| self.is_at(expected, site);
            Some(case.frames.iter().zip(own).all(matches) && outer.iter().all(is_the_runtimes))
        };
        (self.cases.iter()).position(|case| stack.is_complete && is_of(case) == Some(true))
    }

    pub fn is_spinning(&self, stack: &ScriptStack) -> bool {
        let leaf = stack.frames.first();
        leaf.is_some_and(|leaf| leaf.function == self.cases[0].frames[0].function)
    }
}

pub struct Tally<'a> {
    known: &'a Known,
    by_case: Vec<usize>,
    others: HashMap<String, usize>,
}

#[expect(clippy::cast_precision_loss, reason = "counts of samples are small")]
fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole as f64
}

impl<'a> Tally<'a> {
    pub fn new(known: &'a Known) -> Self {
        Self {
            known,
            by_case: vec![0; known.cases.len()],
            others: HashMap::new(),
        }
    }

    /// Returns how many samples its case has now, if it has one.
    pub fn add(&mut self, stack: &ScriptStack) -> Option<usize> {
        let Some(case) = self.known.case_of(stack) else {
            *self.others.entry(stack.to_string()).or_default() += 1;
            return None;
        };
        self.by_case[case] += 1;
        Some(self.by_case[case])
    }

    pub fn samples(&self) -> usize {
        self.by_case.iter().chain(self.others.values()).sum()
    }

    /// The shares of the cases, and how many points the worst is off.
    fn shares(&self) -> (Vec<f64>, f64) {
        let exact = self.by_case.iter().sum();
        let shares = Vec::from_iter(self.by_case.iter().map(|&count| percent(count, exact)));
        let errors = (shares.iter().zip(&self.known.cases)).map(|(it, case)| it - case.percent);
        let worst = errors.map(f64::abs).fold(0.0, f64::max);
        (shares, worst)
    }

    pub fn is_near_limit(&self) -> bool {
        let exact = percent(self.by_case.iter().sum(), self.samples());
        self.shares().1 > POINTS - 1.0 || exact < EXACT_PERCENT + 0.3
    }

    /// Prints the figures, and panics unless they are right.
    pub fn check(&self, name: &str) {
        let (exact, (shares, worst)) = (self.by_case.iter().sum(), self.shares());
        let (samples, exact) = (self.samples(), percent(exact, self.samples()));
        println!("{name}: {exact:.2}% of {samples} exact; shares {shares:.1?}, off by {worst:.1}");

        let mut others = Vec::from_iter(self.others.iter().map(|(stack, count)| (count, stack)));
        others.sort_by(|a, b| b.cmp(a));
        others.truncate(12);
        assert!(exact >= EXACT_PERCENT, "{name}: the others are {others:#?}");
        assert!(worst <= POINTS, "{name}: the shares are {shares:.1?}");
    }
}
