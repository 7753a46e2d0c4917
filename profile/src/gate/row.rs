//! The verdict on one event, in one region or in all that was selected.

use serde::Serialize;

use super::estimate::{Estimate, mean};
use crate::analysis::measure::Measure;
use crate::compare::blame::Blame;
use crate::compare::side::{Side, Z_95};
use crate::format::facts::{Clock, Unit};

/// In the order in which rows are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verdict {
    Fail,
    Slower,
    Gone,
    /// Too little was measured to tell.
    Unresolved,
    /// Over its limit, but by no more than runs differ.
    Noisy,
    Faster,
    /// Gone, as it may be.
    Removed,
    New,
    Pass,
    Same,
    /// It has no limit.
    Unjudged,
}

#[derive(Clone, Copy)]
pub(super) enum Standard {
    Limit(Option<f64>),
    /// Any change beyond `z` standard errors, and on the wall clock beyond the machine's drift.
    Noise {
        z: f64,
        drift_percent: f64,
    },
}

/// One side of a row. Costs are those of one iteration, as a mean over the runs.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Reading {
    pub cost: f64,
    /// The kernel's part, if that is known exactly.
    pub kernel_cost: Option<f64>,
    /// These two are sums over the runs.
    pub iterations: Option<u64>,
    pub samples: u64,
}

impl Reading {
    fn of(runs: &[Side<'_>]) -> Option<Self> {
        let in_kernel = |run: &Side<'_>| Some(run.per_iteration(run.exact?.kernel as f64));
        let in_kernel: Option<Vec<_>> = runs.iter().map(in_kernel).collect();
        (!runs.is_empty()).then(|| Self {
            cost: mean(runs.iter().map(Side::total)),
            kernel_cost: in_kernel.map(|it| mean(it.into_iter())),
            iterations: (runs.iter()).try_fold(0u64, |sum, it| sum.checked_add(it.iterations?)),
            samples: runs.iter().map(|it| it.all.samples).sum(),
        })
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Row {
    pub region: Option<String>,
    pub event: String,
    pub unit: Unit,
    pub verdict: Verdict,
    pub old: Option<Reading>,
    pub new: Option<Reading>,
    /// The costs were read at the marks, not estimated from samples.
    pub exact: bool,
    /// `None` where there was nothing before, or is nothing now.
    pub change_percent: Option<f64>,
    pub error_percent: Option<f64>,
    pub limit_percent: Option<f64>,
    #[serde(flatten)]
    pub blame: Blame,
    #[serde(skip)]
    pub measure: Measure,
    #[serde(skip)]
    pub estimate: Option<Estimate>,
}

impl Row {
    /// One side may have no runs. `may_be_zero` is for an event that a region can do without.
    pub fn new(
        region: Option<&str>,
        sides: [&[Side<'_>]; 2],
        standard: Standard,
        may_be_zero: bool,
    ) -> Option<Self> {
        let runs = || sides.into_iter().flatten();
        let newest = runs().last()?;
        let [old, new] = sides.map(Reading::of);
        let estimate = old.and(new).map(|_| Estimate::new(sides));
        let exact = newest.exact.is_some();
        let is_empty = !(exact && may_be_zero) && runs().any(|run| run.weight() == 0);
        let verdict = match (estimate, standard) {
            (None, _) if new.is_none() => Verdict::Gone,
            (None, _) => Verdict::New,
            (_, Standard::Limit(None)) => Verdict::Unjudged,
            _ if is_empty => Verdict::Unresolved,
            (Some(estimate), Standard::Limit(Some(limit))) => against_limit(estimate, limit),
            (Some(estimate), Standard::Noise { z, drift_percent }) => {
                let drifts = newest.recording.clock == Clock::Wall;
                let floor = (newest.wander() * 100.0).max(if drifts { drift_percent } else { 0.0 });
                match estimate.growth.abs() > floor + estimate.error() * z / Z_95 {
                    true if estimate.growth > 0.0 => Verdict::Slower,
                    true => Verdict::Faster,
                    false => Verdict::Same,
                }
            }
        };
        let finite = estimate.filter(|it| it.growth.is_finite());
        Some(Self {
            region: region.map(str::to_owned),
            event: newest.event().name.clone(),
            unit: newest.event().unit,
            verdict,
            old,
            new,
            exact,
            change_percent: finite.map(|it| it.growth),
            error_percent: finite.map(|it| it.error()),
            limit_percent: match standard {
                Standard::Limit(limit) => limit,
                Standard::Noise { .. } => None,
            },
            blame: Blame::default(),
            measure: runs().map(Side::measure).max()?,
            estimate,
        })
    }

    pub fn has_grown(&self) -> bool {
        matches!(self.verdict, Verdict::Fail | Verdict::Slower)
    }

    /// The samples leave room for the other verdict.
    pub fn may_be_chance(&self) -> bool {
        let judged = self.estimate.zip(self.limit_percent);
        matches!(self.verdict, Verdict::Pass | Verdict::Fail)
            && judged.is_some_and(|(it, limit)| is_open(it.growth, it.sampling_error, limit))
    }

    pub fn fewest_samples(&self) -> u64 {
        let samples = self.old.iter().chain(&self.new).map(|it| it.samples);
        samples.min().unwrap_or(0)
    }
}

fn is_open(growth: f64, error: f64, limit: f64) -> bool {
    error > limit && growth - error <= limit
}

fn against_limit(estimate: Estimate, limit: f64) -> Verdict {
    let Estimate { growth, .. } = estimate;
    if is_open(growth, estimate.resolution, limit) {
        Verdict::Unresolved
    } else if growth <= limit {
        Verdict::Pass
    } else if estimate
        .spread_error
        .is_some_and(|error| error.is_finite() && growth <= error)
    {
        Verdict::Noisy
    } else {
        Verdict::Fail
    }
}
