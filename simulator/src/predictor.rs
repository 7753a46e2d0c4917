//! Branch prediction: directions, indirect targets and returns.
//!
//! A *site* and a *target* are any numbers that tell one place in the code from another.

use crate::cache::low_bits;

const COUNTERS: usize = 1 << 16;
const DIRECTION_HISTORY_BITS: u32 = 14;
const TARGETS: usize = 1 << 12;
/// Each target shifts the path by this much, so it holds the last four.
const PATH_STEP_BITS: u32 = 16;
const RETURNS: usize = 32;

/// Spreads every bit of `number` over the low ones.
#[inline(always)]
fn mix(number: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    (number ^ number >> 32).wrapping_mul(GOLDEN_RATIO) >> 40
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
        let was_predicted = (*counter >= 2) == is_taken;
        // A branch here would itself be mispredicted.
        const NEXT: [u8; 8] = [0, 1, 0, 2, 1, 3, 2, 3];
        *counter = NEXT[usize::from(*counter << 1 | u8::from(is_taken)) % NEXT.len()];
        self.directions = self.directions << 1 | u64::from(is_taken);
        was_predicted
    }

    /// The site's last target, unless that has been wrong before on the path that led here.
    #[inline(always)]
    pub fn indirect(&mut self, site: u64, target: u64) -> bool {
        let context = self.path ^ site;
        let by_path = &mut self.by_path[low_bits(mix(context), TARGETS)];
        let last = &mut self.last_targets[low_bits(mix(site), TARGETS)];
        let predicted = if by_path.context == context {
            by_path.target
        } else {
            *last
        };
        if predicted != target {
            *by_path = Correlated { context, target };
        }
        *last = target;
        self.path = self.path << PATH_STEP_BITS ^ mix(target) & ((1 << PATH_STEP_BITS) - 1);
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
