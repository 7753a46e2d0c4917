//! Makes a routine's inputs and drops its outputs, a batch at a time, without counting either.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::BatchSize;
use vmprof_marks::skip;

/// Bounds memory. Unlike Criterion's, it does not grow with the number of iterations, so neither
/// does the cost of one depend on that number.
const MAX_BATCH: u64 = 64;

pub struct Batches<I, O> {
    remaining: u64,
    batch: u64,
    inputs: Vec<I>,
    outputs: Vec<O>,
    time_skipped: Duration,
}

impl<I, O> Batches<I, O> {
    pub fn new(iterations: u64, size: BatchSize) -> Self {
        let batch = match size {
            BatchSize::SmallInput | BatchSize::NumBatches(_) => MAX_BATCH,
            BatchSize::NumIterations(wanted) => wanted.clamp(1, MAX_BATCH),
            _ => 1,
        };
        Self {
            remaining: iterations,
            batch,
            inputs: Vec::new(),
            outputs: Vec::new(),
            time_skipped: Duration::ZERO,
        }
    }

    /// Drops the last batch. Returns the inputs of the next, and room for its outputs.
    #[inline(always)]
    pub fn next(&mut self, setup: impl FnMut() -> I) -> Option<(&mut Vec<I>, &mut Vec<O>)> {
        skip(|| self.refill(setup));
        (!self.inputs.is_empty()).then_some((&mut self.inputs, &mut self.outputs))
    }

    /// Frees the buffers too, uncounted.
    pub fn time_skipped(self) -> Duration {
        skip(|| black_box(self).time_skipped)
    }

    #[inline(never)]
    fn refill(&mut self, mut setup: impl FnMut() -> I) {
        let start = Instant::now();
        // The compiler must not see that outputs go unread, nor what the inputs are.
        black_box(&mut *self);
        self.outputs.clear();
        self.inputs.clear();
        let count = self.batch.min(self.remaining);
        self.remaining -= count;
        self.inputs.extend((0..count).map(|_| setup()));
        self.outputs.reserve(self.inputs.len());
        black_box(&mut *self);
        self.time_skipped += start.elapsed();
    }
}
