//! Sums over samples that several views share.

pub(crate) mod askers;
pub(crate) mod callers;
mod digest;
pub(crate) mod flat;
pub(crate) mod lookup;
pub(crate) mod measure;
pub(crate) mod paths;
pub(crate) mod quality;
pub(crate) mod rates;
pub(crate) mod tasks;

use std::ops::AddAssign;

use crate::read::Sample;

/// What some samples add up to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    pub samples: u64,
    pub weight: u64,
    /// The sum of the squared weights, which estimates the variance of `weight`.
    pub squares: f64,
}

impl From<&Sample> for Cost {
    fn from(sample: &Sample) -> Self {
        Self {
            samples: 1,
            weight: sample.weight,
            squares: (sample.weight as f64).powi(2),
        }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.weight += other.weight;
        self.squares += other.squares;
    }
}

impl Cost {
    pub fn of<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Self {
        let mut sum = Self::default();
        samples.into_iter().for_each(|sample| sum += sample.into());
        sum
    }
}
