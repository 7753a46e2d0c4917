//! How much a cost has changed, and how well that is known, from one or more runs on each side.

use std::collections::BTreeMap;

use crate::compare::side::{Side, Whole, Z_95};
use crate::text::percent;

/// Student's t for a two-sided 95% interval, from one degree of freedom on.
const T_95: [f64; 10] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23];

/// All but the two costs are in percent of the old one, and errors are half of a 95% interval.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    /// Infinite where there was nothing before.
    pub growth: f64,
    pub sampling_error: f64,
    /// The least that the samples can tell from no change.
    pub resolution: f64,
    /// From how the runs differ, if a side has several.
    pub spread_error: Option<f64>,
}

pub(super) fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

/// Of the values, not of their mean. `None` for one value.
fn variance(values: &[f64]) -> Option<f64> {
    let mean = mean(values.iter().copied());
    let squares = values.iter().map(|it| (it - mean).powi(2));
    (values.len() > 1).then(|| squares.sum::<f64>() / (values.len() - 1) as f64)
}

fn t_95(values: usize) -> f64 {
    let freedom = values.saturating_sub(1).max(1);
    (T_95.get(freedom - 1).copied()).unwrap_or(Z_95 + 2.7 / freedom as f64)
}

/// Each seed's own growth, if both sides have the same seeds.
fn growth_by_seed(sides: [&[Side<'_>]; 2]) -> Option<Vec<f64>> {
    let [old, new] = sides.map(|runs| {
        let by_seed = runs
            .iter()
            .map(|run| Some((run.recording.seed?, run.total())));
        by_seed.collect::<Option<BTreeMap<_, _>>>()
    });
    let (old, new) = old
        .zip(new)
        .filter(|(old, new)| old.keys().eq(new.keys()))?;
    let growth = |(old, new): (f64, f64)| (old > 0.0).then(|| (new - old) * 100.0 / old);
    old.into_values()
        .zip(new.into_values())
        .map(growth)
        .collect()
}

impl Estimate {
    pub fn new(sides: [&[Side<'_>]; 2]) -> Self {
        let totals = sides.map(|runs| runs.iter().map(Side::total).collect::<Vec<_>>());
        let [old, new] = totals.each_ref().map(|it| mean(it.iter().copied()));
        let in_percent = |amount: f64| {
            if amount == 0.0 {
                0.0
            } else {
                amount * 100.0 / old
            }
        };
        let of_means = |error: &dyn Fn(&Side<'_>) -> f64| {
            let variance = |runs: &[Side<'_>]| {
                mean(runs.iter().map(|it| error(it).powi(2))) / runs.len() as f64
            };
            in_percent(sides.map(variance).iter().sum::<f64>().sqrt())
        };
        let whole = Whole::of(sides.into_iter().flatten());
        // Every lost sample may have belonged to the selection.
        let lost = |run: &Side<'_>| percent(run.recording.accounting.lost, run.all.samples);
        let lost: f64 = sides.map(|runs| mean(runs.iter().map(lost))).iter().sum();
        let sampled = Z_95 * of_means(&|run| run.total_error(whole)) + lost;
        let (sampling_error, resolution) = match whole {
            Whole::Given => (0.0, 0.0),
            // That error is a loose bound, so only too coarse a sample refuses a verdict.
            Whole::Deterministic => (sampled, of_means(&|run| run.cost(run.quantum())) + lost),
            Whole::Sampled => (sampled, sampled),
        };
        let (growth, spread_error) = match growth_by_seed(sides) {
            Some(growths) => {
                let error = |it: f64| t_95(growths.len()) * (it / growths.len() as f64).sqrt();
                (mean(growths.iter().copied()), variance(&growths).map(error))
            }
            None => (
                in_percent(new - old),
                unpaired_error(&totals).map(in_percent),
            ),
        };
        Self {
            growth,
            sampling_error,
            resolution,
            spread_error,
        }
    }

    pub fn error(&self) -> f64 {
        self.spread_error.unwrap_or(0.0).max(self.sampling_error)
    }
}

/// A side with one run is taken to spread as the other does.
fn unpaired_error([old, new]: &[Vec<f64>; 2]) -> Option<f64> {
    let (of_old, of_new) = (variance(old), variance(new));
    let variance = of_old.or(of_new)? / old.len() as f64 + of_new.or(of_old)? / new.len() as f64;
    let fewest = [old.len(), new.len()]
        .into_iter()
        .filter(|&it| it > 1)
        .min()?;
    Some(t_95(fewest) * variance.sqrt())
}
