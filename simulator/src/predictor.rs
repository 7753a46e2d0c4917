//! Branch prediction: directions, indirect targets and returns.
//!
//! A *site* and a *target* are any numbers that tell one place in the code from another.

use crate::cache::low_bits;

const COUNTERS: usize = 1 << 14;
const DIRECTION_HISTORY_BITS: u32 = 12;
const SURELY_TAKEN: u8 = 3;
const TARGETS: usize = 1 << 12;
/// Each target shifts the path by this much, so it holds the last four.
const PATH_STEP_BITS: u32 = 16;
const RETURNS: usize = 32;

/// Sixteen bits that depend on all of `number`.
#[inline(always)]
fn mix(number: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    number.wrapping_mul(GOLDEN_RATIO) >> 48
}

#[derive(Clone, Copy, Default)]
struct Correlated {
    context: u64,
    target: u64,
}

pub(crate) struct Predictor {
    /// The directions of the latest conditional branches.
    directions: u64,
    /// The latest indirect targets.
    path: u64,
    return_depth: u64,
    /// A ring, so a deep chain of calls loses its oldest.
    returns: [u16; RETURNS],
    /// From 0, surely not taken, to 3.
    counters: [u8; COUNTERS],
    last_targets: [u64; TARGETS],
    by_path: [Correlated; TARGETS],
}

impl Predictor {
    pub fn new() -> Self {
        Self {
            directions: 0,
            path: 0,
            return_depth: 0,
            returns: [0; RETURNS],
            counters: [1; COUNTERS],
            last_targets: [0; TARGETS],
            by_path: [Correlated::default(); TARGETS],
        }
    }

    /// Gshare: two-bit counters, chosen by the site and the latest directions. Like the others, this
    /// learns the outcome and returns whether it had been predicted.
    #[inline(always)]
    pub fn conditional(&mut self, site: u64, is_taken: bool) -> bool {
        let history = self.directions << (COUNTERS.ilog2() - DIRECTION_HISTORY_BITS);
        let counter = &mut self.counters[low_bits(site ^ history, COUNTERS)];
        self.directions = self.directions << 1 | u64::from(is_taken);
        let sure = if is_taken { SURELY_TAKEN } else { 0 };
        if *counter == sure {
            return true;
        }
        let was_predicted = counter.abs_diff(sure) == 1;
        *counter = if is_taken { *counter + 1 } else { *counter - 1 };
        was_predicted
    }

    /// The site's last target, unless that has been wrong before on the path that led here.
    #[inline(always)]
    pub fn indirect(&mut self, site: u64, target: u64) -> bool {
        let context = self.path ^ site;
        let by_path = &mut self.by_path[low_bits(mix(context), TARGETS)];
        let last = &mut self.last_targets[low_bits(site, TARGETS)];
        let predicted = if by_path.context == context {
            by_path.target
        } else {
            *last
        };
        if predicted != target {
            *by_path = Correlated { context, target };
        }
        *last = target;
        self.path = self.path << PATH_STEP_BITS ^ mix(target);
        predicted == target
    }

    #[inline(always)]
    pub fn call(&mut self, returns_to: u16) {
        self.return_depth = self.return_depth.wrapping_add(1);
        self.returns[low_bits(self.return_depth, RETURNS)] = returns_to;
    }

    #[inline(always)]
    pub fn returned(&mut self, to: u16) -> bool {
        let predicted = self.returns[low_bits(self.return_depth, RETURNS)];
        self.return_depth = self.return_depth.wrapping_sub(1);
        predicted == to
    }
}
