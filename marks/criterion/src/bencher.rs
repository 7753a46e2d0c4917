//! The loops that call a benchmark's routine.

use std::hint::black_box;
use std::ptr;

use criterion::BatchSize;
use criterion::measurement::{Measurement, WallTime};

use crate::Backend;
use crate::guest::{Batches, Run};

/// Stands in for [`criterion::Bencher`].
pub struct Bencher<'a, M: Measurement = WallTime>(
    pub(crate) Backend<&'a mut criterion::Bencher<'a, M>, &'a Run>,
);

impl<'a, M: Measurement> Bencher<'a, M> {
    pub(crate) fn real(real: &'a mut criterion::Bencher<'_, M>) -> Self {
        // SAFETY: This only shortens the inner lifetime, as users name `Bencher` with just one.
        // That could go wrong only by storing a shorter borrow in `real`. It is never handed out
        // or replaced, and none of its methods takes a borrow of that lifetime.
        Self(Backend::Real(unsafe { &mut *ptr::from_mut(real).cast() }))
    }

    pub(crate) fn guest(run: &'a Run) -> Self {
        Self(Backend::Guest(run))
    }

    /// See [`criterion::Bencher::iter`].
    pub fn iter<O, R>(&mut self, mut routine: R)
    where
        R: FnMut() -> O,
    {
        match &mut self.0 {
            Backend::Real(real) => real.iter(routine),
            Backend::Guest(run) => run.measure(|iterations| {
                for _ in 0..iterations {
                    black_box(routine());
                }
            }),
        }
    }

    /// See [`criterion::Bencher::iter_custom`]. In a guest all of `routine` is counted, and what it
    /// returns is ignored.
    pub fn iter_custom<R>(&mut self, mut routine: R)
    where
        R: FnMut(u64) -> M::Value,
    {
        match &mut self.0 {
            Backend::Real(real) => real.iter_custom(routine),
            Backend::Guest(run) => run.measure(|iterations| {
                black_box(routine(iterations));
            }),
        }
    }

    #[doc(hidden)]
    pub fn iter_with_setup<I, O, S, R>(&mut self, setup: S, routine: R)
    where
        S: FnMut() -> I,
        R: FnMut(I) -> O,
    {
        self.iter_batched(setup, routine, BatchSize::PerIteration);
    }

    /// See [`criterion::Bencher::iter_with_large_drop`].
    pub fn iter_with_large_drop<O, R>(&mut self, mut routine: R)
    where
        R: FnMut() -> O,
    {
        self.iter_batched(|| (), |()| routine(), BatchSize::SmallInput);
    }

    /// See [`criterion::Bencher::iter_batched`].
    pub fn iter_batched<I, O, S, R>(&mut self, mut setup: S, mut routine: R, size: BatchSize)
    where
        S: FnMut() -> I,
        R: FnMut(I) -> O,
    {
        match &mut self.0 {
            Backend::Real(real) => real.iter_batched(setup, routine, size),
            Backend::Guest(run) => run.measure_with_setup(|iterations| {
                let mut batches = Batches::new(iterations, size);
                while let Some((inputs, outputs)) = batches.next(&mut setup) {
                    outputs.extend(inputs.drain(..).map(&mut routine));
                }
                batches.time_skipped()
            }),
        }
    }

    /// See [`criterion::Bencher::iter_batched_ref`].
    pub fn iter_batched_ref<I, O, S, R>(&mut self, mut setup: S, mut routine: R, size: BatchSize)
    where
        S: FnMut() -> I,
        R: FnMut(&mut I) -> O,
    {
        match &mut self.0 {
            Backend::Real(real) => real.iter_batched_ref(setup, routine, size),
            Backend::Guest(run) => run.measure_with_setup(|iterations| {
                let mut batches = Batches::new(iterations, size);
                while let Some((inputs, outputs)) = batches.next(&mut setup) {
                    outputs.extend(inputs.iter_mut().map(&mut routine));
                }
                batches.time_skipped()
            }),
        }
    }
}
