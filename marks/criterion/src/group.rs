//! Benchmarks that share the first part of their ids.

use std::hint::black_box;
use std::time::Duration;

use criterion::measurement::Measurement;
use criterion::{PlotConfiguration, SamplingMode, Throughput};

use crate::guest::Plan;
use crate::id::{IdInGroup, IntoIdInGroup};
use crate::{Backend, Bencher};

/// Stands in for [`criterion::BenchmarkGroup`].
pub struct BenchmarkGroup<'a, M: Measurement>(
    pub(crate) Backend<criterion::BenchmarkGroup<'a, M>, (&'a Plan, String)>,
);

/// Settings that mean nothing in a guest.
macro_rules! forward_settings {
    ($($setting:ident($argument:ident: $type:ty);)*) => {$(
        #[doc = concat!("See [`criterion::BenchmarkGroup::", stringify!($setting), "`].")]
        pub fn $setting(&mut self, $argument: $type) -> &mut Self {
            if let Backend::Real(real) = &mut self.0 {
                real.$setting($argument);
            }
            self
        }
    )*};
}

impl<M: Measurement> BenchmarkGroup<'_, M> {
    forward_settings! {
        confidence_level(level: f64);
        measurement_time(time: Duration);
        noise_threshold(threshold: f64);
        nresamples(count: usize);
        plot_config(config: PlotConfiguration);
        sample_size(count: usize);
        sampling_mode(mode: SamplingMode);
        significance_level(level: f64);
        throughput(throughput: Throughput);
        warm_up_time(time: Duration);
    }

    /// See [`criterion::BenchmarkGroup::bench_function`].
    pub fn bench_function<ID: IntoIdInGroup, F>(&mut self, id: ID, mut benchmark: F) -> &mut Self
    where
        F: FnMut(&mut Bencher<'_, M>),
    {
        self.bench_with_input(id, &(), |bencher, ()| benchmark(bencher))
    }

    /// See [`criterion::BenchmarkGroup::bench_with_input`].
    pub fn bench_with_input<ID: IntoIdInGroup, F, I>(
        &mut self,
        id: ID,
        input: &I,
        mut benchmark: F,
    ) -> &mut Self
    where
        F: FnMut(&mut Bencher<'_, M>, &I),
        I: ?Sized,
    {
        match &mut self.0 {
            Backend::Real(real) => {
                let wrapped = |real: &mut criterion::Bencher<'_, M>, input: &I| {
                    benchmark(&mut Bencher::real(real), input);
                };
                match id.into_id() {
                    IdInGroup::Function(name) => real.bench_with_input(name, input, wrapped),
                    IdInGroup::WithParameter(id) => {
                        real.bench_with_input(id.into_real(), input, wrapped)
                    }
                };
            }
            Backend::Guest((plan, group)) => {
                let id = match id.into_id() {
                    IdInGroup::Function(name) => name,
                    IdInGroup::WithParameter(id) => id.into_text(),
                };
                plan.run(&format!("{group}/{id}"), |run| {
                    benchmark(&mut Bencher::guest(run), black_box(input));
                });
            }
        }
        self
    }

    /// See [`criterion::BenchmarkGroup::finish`].
    pub fn finish(self) {}
}
