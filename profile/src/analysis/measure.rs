//! What an event's weights are, given the recording's clock, and how to show them.

use serde::Serialize;

use crate::format::facts::{Clock, Mode, Unit};
use crate::read::{Recording, Sample};
use crate::text::{duration, scaled};

/// In order of how much explaining each needs, so that the greatest speaks for several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Measure {
    /// Occurrences of a counter's event.
    Count,
    Time,
    Instructions,
    /// The instruction clock with sleeping or idle samples, which executed nothing.
    Mixed,
}

impl Mode {
    pub(crate) fn is_running(self) -> bool {
        matches!(self, Self::User | Self::Kernel)
    }
}

fn count(weight: f64) -> String {
    scaled(weight, ["", " k", " M", " G"])
}

impl Measure {
    /// `samples` are those of `event` that a view adds up.
    pub fn of<'a>(
        recording: &Recording,
        event: u16,
        mut samples: impl Iterator<Item = &'a Sample>,
    ) -> Self {
        match (recording.event(event).unit, recording.clock) {
            (Unit::Count, _) => Self::Count,
            (_, Clock::Wall) => Self::Time,
            _ if samples.all(|sample| sample.mode.is_running()) => Self::Instructions,
            _ => Self::Mixed,
        }
    }

    /// A weight for a table, whose heading says what is counted.
    pub fn figure(self, weight: f64) -> String {
        match self {
            Self::Time | Self::Mixed => duration(weight),
            Self::Count | Self::Instructions => count(weight),
        }
    }

    /// A weight for a sentence.
    pub fn amount(self, weight: f64) -> String {
        match self {
            Self::Count | Self::Time => self.figure(weight),
            Self::Instructions => self.figure(weight) + " instructions",
            Self::Mixed => self.figure(weight) + " of clock time",
        }
    }
}

impl Recording {
    pub(crate) fn measure(&self, event: u16) -> Measure {
        Measure::of(self, event, self.samples_of(event))
    }

    /// All of an event's weight, with instructions and waiting apart.
    pub(crate) fn describe_weight(&self, event: u16) -> String {
        let (mut running, mut waiting) = (0, 0);
        for sample in self.samples_of(event) {
            if sample.mode.is_running() {
                running += sample.weight;
            } else {
                waiting += sample.weight;
            }
        }
        let asleep = format!("{} asleep or idle", duration(waiting as f64));
        match self.measure(event) {
            Measure::Mixed if running == 0 => asleep,
            Measure::Mixed => format!(
                "{} + {asleep}",
                Measure::Instructions.amount(running as f64)
            ),
            measure => measure.amount((running + waiting) as f64),
        }
    }
}
