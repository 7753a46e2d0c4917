//! Compares two recordings, telling change from noise. `docs/comparing.md` gives the rules.

pub(crate) mod blame;
mod breaks;
pub(crate) mod comparable;
pub(crate) mod names;
mod pictures;
pub(crate) mod render;
pub(crate) mod side;

use std::collections::BTreeMap;

use serde::Serialize;

use self::blame::Move;
pub use self::comparable::{Aspect, CompareError};
use self::names::Matcher;
use self::side::{Side, Whole, Z_95, z_for};
use crate::analysis::Cost;
use crate::analysis::flat::{Share, shares};
use crate::analysis::measure::Measure;
use crate::format::facts::{Clock, Unit};
use crate::notes::Notes;
use crate::read::Recording;
use crate::text::percent;

#[derive(Clone, Debug, Default)]
pub struct CompareOptions {
    pub allow_different: Vec<Aspect>,
    /// The regions that the samples were selected by. Their counts make costs per iteration.
    pub regions: Vec<String>,
    /// How far, in percent, one run's speed may drift from another's. The instruction clock
    /// does not drift.
    pub drift_percent: f64,
}

/// One quantity in both recordings.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Change {
    old: f64,
    pub new: f64,
    change: f64,
    /// Half the width of the change's 95% interval, from sampling alone.
    error: f64,
    /// `None` where there was nothing before.
    change_percent: Option<f64>,
    pub old_share: f64,
    pub new_share: f64,
    significant: bool,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct FunctionChange {
    pub symbol: String,
    kernel: bool,
    #[serde(rename = "self")]
    own: Change,
    pub total: Change,
    changed: bool,
}

/// Decides what counts as a change.
struct Judge<'s, 'a> {
    sides: &'s [Side<'a>; 2],
    whole: Whole,
    /// `None` where the machine's speed changes no count.
    drift_percent: Option<f64>,
}

impl<'s, 'a> Judge<'s, 'a> {
    fn new(sides: &'s [Side<'a>; 2], drift_percent: Option<f64>) -> Self {
        Self {
            sides,
            whole: Whole::of(sides.iter()),
            drift_percent,
        }
    }

    fn total(&self) -> Change {
        let sampled = self.change(self.sides.each_ref().map(|side| side.all), z_for(1));
        if self.whole != Whole::Given {
            return sampled;
        }
        let [old, new] = self.sides.each_ref().map(Side::total);
        Change {
            old,
            new,
            change: new - old,
            error: 0.0,
            change_percent: (old > 0.0).then(|| (new - old) * 100.0 / old),
            significant: (new - old).abs() > old * self.sides[1].wander(),
            ..sampled
        }
    }

    /// Compares `parts` at `z` standard errors.
    fn change(&self, parts: [Cost; 2], z: f64) -> Change {
        let both = |value: &dyn Fn(&Side<'_>, Cost) -> f64| {
            [0, 1].map(|i| value(&self.sides[i], parts[i]))
        };
        let [old, new] = both(&|side, part| side.cost(part.weight as f64));
        let [old_share, new_share] = both(&|side, part| percent(part.weight, side.all.weight));
        let errors = both(&|side, part| side.cost(side.variance(part, self.whole).sqrt()));
        let share_errors = both(&|side, part| {
            side.variance(part, Whole::Given).sqrt() * 100.0 / side.all.weight.max(1) as f64
        });
        let (change, error) = (new - old, errors[0].hypot(errors[1]));

        // A slower or busier machine scales every cost and leaves the shares alone.
        let share_moved =
            (new_share - old_share) * change.signum() > z * share_errors[0].hypot(share_errors[1]);
        let beyond_drift = self
            .drift_percent
            .is_none_or(|drift| change.abs() - z * error > old.min(new) * drift / 100.0);
        Change {
            old,
            new,
            change,
            error: Z_95 * error,
            change_percent: (old > 0.0).then(|| change * 100.0 / old),
            old_share,
            new_share,
            significant: change.abs() > z * error + old * self.sides[1].wander()
                && (share_moved || beyond_drift),
        }
    }
}

#[derive(Serialize)]
pub struct Comparison<'a> {
    #[serde(skip)]
    pub(crate) sides: [Side<'a>; 2],
    #[serde(skip)]
    matcher: Matcher,
    #[serde(skip)]
    measure: Measure,
    #[serde(skip)]
    drift_percent: Option<f64>,
    /// How many standard errors a change must be.
    #[serde(skip)]
    z: f64,
    event: &'a str,
    unit: Unit,
    /// `None` if the clocks differ.
    clock: Option<Clock>,
    #[serde(flatten)]
    pub(crate) notes: Notes,
    deterministic: bool,
    per_iteration: bool,
    /// Whether the total or any function changed by more than noise.
    changed: bool,
    total: Change,
    /// The largest change in self cost first.
    pub(crate) functions: Vec<FunctionChange>,
    moves: Vec<Move>,
}

impl<'a> Comparison<'a> {
    /// Compares the non-idle samples of `old`'s first event.
    pub fn new(
        old: &'a Recording,
        new: &'a Recording,
        options: &CompareOptions,
    ) -> Result<Self, CompareError> {
        let old = Side::of_selection(old, old.measured_events()[0], &options.regions);
        let events = new.measured_events();
        let namesake = (events.iter()).find(|&&event| new.event(event).name == old.event().name);
        let new = Side::of_selection(new, *namesake.unwrap_or(&events[0]), &options.regions);
        let mut sides = [old, new];
        let events = sides.each_ref().map(|side| (side.recording, side.event));
        comparable::require_comparable(events, &options.allow_different)?;
        if !Side::agree_on_iterations(sides.iter()) {
            return Err(CompareError::Iterations);
        }
        Side::make_alike(&mut sides);

        let matcher = Matcher::new(sides[0].recording, sides[1].recording);
        let mut paired = BTreeMap::<(String, bool), [Share; 2]>::new();
        for (index, side) in sides.iter().enumerate() {
            let recording = side.recording;
            let names: Vec<_> = recording
                .symbols
                .iter()
                .map(|symbol| (matcher.name(recording, symbol), symbol.kernel))
                .collect();
            for (name, share) in shares(recording, side.samples(), |call| {
                &names[call.symbol as usize]
            }) {
                paired.entry(name.clone()).or_default()[index] = share;
            }
        }

        let deterministic = sides.iter().all(Side::is_deterministic);
        let clocks = sides.each_ref().map(|side| side.recording.clock);
        let clock = (clocks[0] == clocks[1]).then_some(clocks[0]);
        let measures = sides.each_ref().map(Side::measure);
        // Across clocks, nanoseconds are all that the two have in common.
        let measure = match clock {
            Some(_) => measures[0].max(measures[1]),
            None => measures[0].min(measures[1]),
        };
        let warnings = (sides.iter().zip(["the old run", "the new run"]))
            .flat_map(|(side, run)| side.recording.warnings(run))
            .chain(comparable::warnings(
                sides[0].recording,
                sides[1].recording,
                true,
            ));
        let notes = Notes {
            unit: measure.note(),
            simulation: sides[1].recording.simulation_of(&[sides[1].event]),
            warnings: warnings.collect(),
            ..Notes::default()
        };
        let drift_percent = (clock != Some(Clock::Instructions)).then_some(options.drift_percent);
        let judge = Judge::new(&sides, drift_percent);
        let total = judge.total();
        let z = z_for(2 * paired.len());
        let mut functions: Vec<_> = (paired.into_iter())
            .map(|((symbol, kernel), shares)| {
                let own = judge.change(shares.map(|share| share.own), z);
                let total = judge.change(shares.map(|share| share.total), z);
                FunctionChange {
                    symbol,
                    kernel,
                    own,
                    total,
                    changed: own.significant || total.significant,
                }
            })
            .collect();
        functions.sort_by(|a, b| {
            let by = |size: fn(&FunctionChange) -> f64| size(b).abs().total_cmp(&size(a).abs());
            by(|function| function.own.change).then(by(|function| function.total.change))
        });
        Ok(Self {
            event: &sides[1].event().name,
            unit: sides[1].event().unit,
            measure,
            drift_percent,
            z,
            clock,
            notes,
            deterministic,
            per_iteration: sides[1].iterations.is_some(),
            changed: total.significant || functions.iter().any(|function| function.changed),
            total,
            functions,
            moves: blame::moves(sides.each_ref().map(std::slice::from_ref), &matcher),
            sides,
            matcher,
        })
    }

    /// What makes the comparison less than it seems.
    pub fn caveats(&self) -> Vec<String> {
        let [old, new] = self.sides.each_ref().map(|side| side.recording);
        let mut caveats = Vec::new();
        if old.sampled_events().len().max(new.sampled_events().len()) > 1 {
            caveats.push(comparable::only_one_event(self.event));
        }
        caveats.extend(comparable::caveats(old, new));
        caveats
    }
}
