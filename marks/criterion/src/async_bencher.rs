//! The loops that await a benchmark's routine.

use std::hint::black_box;

use criterion::BatchSize;
use criterion::async_executor::AsyncExecutor;
use criterion::measurement::{Measurement, WallTime};

use crate::guest::{Batches, Run};
use crate::{Backend, Bencher};

/// Stands in for [`criterion::AsyncBencher`].
pub struct AsyncBencher<'a, 'b, A: AsyncExecutor, M: Measurement = WallTime>(
    Backend<criterion::AsyncBencher<'a, 'b, A, M>, (&'b Run, A)>,
);

impl<'a, M: Measurement> Bencher<'a, M> {
    /// See [`criterion::Bencher::to_async`].
    pub fn to_async<'b, A: AsyncExecutor>(&'b mut self, executor: A) -> AsyncBencher<'a, 'b, A, M> {
        AsyncBencher(match &mut self.0 {
            Backend::Real(real) => Backend::Real(real.to_async(executor)),
            Backend::Guest(run) => Backend::Guest((run, executor)),
        })
    }
}

impl<A: AsyncExecutor, M: Measurement> AsyncBencher<'_, '_, A, M> {
    /// See [`criterion::AsyncBencher::iter`].
    pub fn iter<O, R, F>(&mut self, mut routine: R)
    where
        R: FnMut() -> F,
        F: Future<Output = O>,
    {
        match &mut self.0 {
            Backend::Real(real) => real.iter(routine),
            Backend::Guest((run, executor)) => run.measure(|iterations| {
                executor.block_on(async {
                    for _ in 0..iterations {
                        black_box(routine().await);
                    }
                });
            }),
        }
    }

    /// See [`Bencher::iter_custom`].
    pub fn iter_custom<R, F>(&mut self, mut routine: R)
    where
        R: FnMut(u64) -> F,
        F: Future<Output = M::Value>,
    {
        match &mut self.0 {
            Backend::Real(real) => real.iter_custom(routine),
            Backend::Guest((run, executor)) => run.measure(|iterations| {
                // The routine may need the executor before it returns its future.
                black_box(executor.block_on(async { routine(iterations).await }));
            }),
        }
    }

    #[doc(hidden)]
    pub fn iter_with_setup<I, O, S, R, F>(&mut self, setup: S, routine: R)
    where
        S: FnMut() -> I,
        R: FnMut(I) -> F,
        F: Future<Output = O>,
    {
        self.iter_batched(setup, routine, BatchSize::PerIteration);
    }

    /// See [`criterion::AsyncBencher::iter_with_large_drop`].
    pub fn iter_with_large_drop<O, R, F>(&mut self, mut routine: R)
    where
        R: FnMut() -> F,
        F: Future<Output = O>,
    {
        self.iter_batched(|| (), |()| routine(), BatchSize::SmallInput);
    }

    /// See [`criterion::AsyncBencher::iter_batched`].
    pub fn iter_batched<I, O, S, R, F>(&mut self, mut setup: S, mut routine: R, size: BatchSize)
    where
        S: FnMut() -> I,
        R: FnMut(I) -> F,
        F: Future<Output = O>,
    {
        match &mut self.0 {
            Backend::Real(real) => real.iter_batched(setup, routine, size),
            Backend::Guest((run, executor)) => run.measure_with_setup(|iterations| {
                executor.block_on(async {
                    let mut batches = Batches::new(iterations, size);
                    while let Some((inputs, outputs)) = batches.next(&mut setup) {
                        for input in inputs.drain(..) {
                            outputs.push(routine(input).await);
                        }
                    }
                    batches.time_skipped()
                })
            }),
        }
    }

    /// See [`criterion::AsyncBencher::iter_batched_ref`].
    pub fn iter_batched_ref<I, O, S, R, F>(&mut self, mut setup: S, mut routine: R, size: BatchSize)
    where
        S: FnMut() -> I,
        R: FnMut(&mut I) -> F,
        F: Future<Output = O>,
    {
        match &mut self.0 {
            Backend::Real(real) => real.iter_batched_ref(setup, routine, size),
            Backend::Guest((run, executor)) => run.measure_with_setup(|iterations| {
                executor.block_on(async {
                    let mut batches = Batches::new(iterations, size);
                    while let Some((inputs, outputs)) = batches.next(&mut setup) {
                        for input in inputs {
                            outputs.push(routine(input).await);
                        }
                    }
                    batches.time_skipped()
                })
            }),
        }
    }
}
