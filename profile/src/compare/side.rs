//! One recording's part in a comparison: one event, in all that was selected or in one region.

use super::breaks;
use crate::analysis::Cost;
use crate::analysis::measure::Measure;
use crate::format::counts::ExactCount;
use crate::format::facts::{Event, Host, Mode, Unit};
use crate::read::{Recording, Sample};
use crate::regions::{Region, regions};
use crate::select::any_of;
use crate::text::percent;

/// Standard errors in a two-sided 95% interval.
pub(crate) const Z_95: f64 = 1.96;

/// How many standard errors keep the chance of any false alarm among `tests` under 5%. It is
/// the Bonferroni correction, with Chernoff's bound on the normal tail.
pub(crate) fn z_for(tests: usize) -> f64 {
    (2.0 * (tests.max(1) as f64 / 0.05).ln()).sqrt()
}

pub(crate) struct Side<'a> {
    pub recording: &'a Recording,
    pub event: u16,
    pub samples: Vec<&'a Sample>,
    pub all: Cost,
    /// What was counted between the marks, which the samples then only share out.
    pub exact: Option<ExactCount>,
    pub iterations: Option<u64>,
    /// Of a deterministic run's timer. See [`breaks::variance`].
    break_variance: f64,
}

/// How well a recording's total is known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Whole {
    /// Exactly, as for a share of it.
    Given,
    Deterministic,
    Sampled,
}

impl Whole {
    pub fn of<'s, 'a: 's>(mut sides: impl Iterator<Item = &'s Side<'a>> + Clone) -> Self {
        if sides.clone().all(|side| side.exact.is_some()) {
            Self::Given
        } else if sides.all(Side::is_deterministic) {
            Self::Deterministic
        } else {
            Self::Sampled
        }
    }
}

impl<'a> Side<'a> {
    /// All of a recording whose samples were selected by `wanted_regions`, if there are any.
    pub fn of_selection(recording: &'a Recording, event: u16, wanted_regions: &[String]) -> Self {
        let regions = regions(recording);
        let is_wanted = any_of(wanted_regions, regions.keys().copied());
        let chosen: Vec<_> = (regions.iter())
            .filter_map(|(name, region)| is_wanted(name).then_some(region))
            .collect();
        let iterations = (chosen.iter()).try_fold(0u64, |sum, it| sum.checked_add(it.iterations?));
        // Several may overlap.
        let exact = chosen.first().filter(|_| chosen.len() == 1);
        let exact = exact.and_then(|region| region.count(event));
        Self::new(
            recording,
            event,
            recording.samples.iter(),
            iterations,
            exact,
        )
    }

    pub fn of_region(recording: &'a Recording, event: u16, region: &Region) -> Self {
        let (samples, exact) = (region.samples(recording), region.count(event));
        Self::new(recording, event, samples, region.iterations, exact)
    }

    fn new(
        recording: &'a Recording,
        event: u16,
        samples: impl Iterator<Item = &'a Sample>,
        iterations: Option<u64>,
        exact: Option<ExactCount>,
    ) -> Self {
        // An exact count holds nothing of the idle tasks or of the agent.
        let is_counted =
            |sample: &Sample| exact.is_none() || recording.thread_of(sample).task.pid > 1;
        let samples: Vec<_> = samples
            .filter(|it| it.event == event && it.mode != Mode::Idle && is_counted(it))
            .collect();
        let mut side = Self {
            recording,
            event,
            all: Cost::of(samples.iter().copied()),
            samples,
            exact,
            iterations: iterations.filter(|&n| n > 0),
            break_variance: 0.0,
        };
        if side.is_deterministic() && side.event().unit == Unit::Nanoseconds {
            side.break_variance = breaks::variance(side.samples());
        }
        side
    }

    /// Whether all have iterations, or none has.
    pub fn agree_on_iterations<'s>(sides: impl Iterator<Item = &'s Self> + Clone) -> bool
    where
        'a: 's,
    {
        let mut are_counted = sides.map(|side| side.iterations.is_some());
        are_counted.clone().all(|it| it) || !are_counted.any(|it| it)
    }

    /// A count and an estimate differ by more than chance, so each is compared only with its like.
    pub fn make_alike<'s>(sides: impl IntoIterator<Item = &'s mut Self>)
    where
        'a: 's,
    {
        let sides: Vec<_> = sides.into_iter().collect();
        if sides.iter().any(|side| side.exact.is_none()) {
            sides.into_iter().for_each(|side| side.exact = None);
        }
    }

    pub fn is_deterministic(&self) -> bool {
        self.recording.header.host == Host::Deterministic
    }

    pub fn samples(&self) -> impl Iterator<Item = &'a Sample> {
        self.samples.iter().copied()
    }

    pub fn event(&self) -> &'a Event {
        self.recording.event(self.event)
    }

    pub fn measure(&self) -> Measure {
        Measure::of(self.recording, self.event, self.samples())
    }

    pub fn weight(&self) -> u64 {
        (self.exact).map_or(self.all.weight, |it| it.user.saturating_add(it.kernel))
    }

    pub fn per_iteration(&self, weight: f64) -> f64 {
        weight / self.iterations.unwrap_or(1) as f64
    }

    /// Of one iteration, as are the next two.
    pub fn total(&self) -> f64 {
        self.per_iteration(self.weight() as f64)
    }

    /// What samples of this weight stand for.
    pub fn cost(&self, weight: f64) -> f64 {
        self.total() * (weight / self.all.weight.max(1) as f64)
    }

    /// One standard error of [`Self::total`].
    pub fn total_error(&self, whole: Whole) -> f64 {
        match whole {
            Whole::Given => 0.0,
            _ => self.cost(self.variance(self.all, whole).sqrt()),
        }
    }

    /// The weight of a typical sample: the finest step that this recording can show.
    pub fn quantum(&self) -> f64 {
        self.all.weight as f64 / self.all.samples.max(1) as f64
    }

    /// The variance of a part's weight, from how the whole is divided and from the whole's own
    /// variance. Samples are taken as independent.
    pub fn variance(&self, part: Cost, whole: Whole) -> f64 {
        let share = percent(part.weight, self.all.weight) / 100.0;
        let of_whole = match whole {
            Whole::Given => 0.0,
            Whole::Deterministic => self.break_variance,
            Whole::Sampled => part.squares,
        };
        part.squares * (1.0 - share) + of_whole * share + (self.quantum() / Z_95).powi(2)
    }

    /// How far an exact count may move, as a share of itself, with no change to the program.
    pub fn wander(&self) -> f64 {
        match (self.exact, self.is_deterministic()) {
            (None, _) => 0.0,
            (Some(_), true) => 0.001,
            (Some(_), false) => 0.01,
        }
    }
}
