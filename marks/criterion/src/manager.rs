//! The type that holds a suite's configuration and runs its benchmarks.

use std::hint::black_box;
use std::path::Path;
use std::time::Duration;

use criterion::measurement::{Measurement, WallTime};
use criterion::profiler::Profiler;
use criterion::{BenchmarkFilter, PlottingBackend};

use crate::guest::{Plan, pattern_filter};
use crate::{Backend, Bencher, BenchmarkGroup, BenchmarkId};

/// Stands in for [`criterion::Criterion`].
pub struct Criterion<M: Measurement = WallTime>(Backend<criterion::Criterion<M>, Plan>);

impl Default for Criterion {
    fn default() -> Self {
        // The real one starts gnuplot and Cargo as it is built, which is slow in a guest.
        Self(if vmprof_marks::in_guest() {
            Backend::Guest(Plan::default())
        } else {
            Backend::Real(criterion::Criterion::default())
        })
    }
}

/// Settings that mean nothing in a guest.
macro_rules! forward_settings {
    ($($setting:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("See [`criterion::Criterion::", stringify!($setting), "`].")]
        #[must_use]
        pub fn $setting(self, $($argument: $type),*) -> Self {
            self.map(|real| real.$setting($($argument),*), |plan| plan)
        }
    )*};
}

impl<M: Measurement> Criterion<M> {
    forward_settings! {
        confidence_level(level: f64);
        measurement_time(time: Duration);
        noise_threshold(threshold: f64);
        nresamples(count: usize);
        output_directory(path: &Path);
        plotting_backend(backend: PlottingBackend);
        profile_time(time: Option<Duration>);
        retain_baseline(baseline: String, strict: bool);
        sample_size(count: usize);
        save_baseline(baseline: String);
        significance_level(level: f64);
        warm_up_time(time: Duration);
        with_output_color(enabled: bool);
        with_plots();
        with_profiler(profiler: impl Profiler + 'static);
        without_plots();
    }

    /// See [`criterion::Criterion::with_measurement`].
    pub fn with_measurement<M2: Measurement>(self, measurement: M2) -> Criterion<M2> {
        self.map(|real| real.with_measurement(measurement), |plan| plan)
    }

    /// See [`criterion::Criterion::with_filter`].
    #[must_use]
    pub fn with_filter<S: Into<String>>(self, pattern: S) -> Self {
        self.with_benchmark_filter(pattern_filter(&pattern.into()))
    }

    /// See [`criterion::Criterion::with_benchmark_filter`].
    #[must_use]
    pub fn with_benchmark_filter(self, filter: BenchmarkFilter) -> Self {
        Self(match self.0 {
            Backend::Real(real) => Backend::Real(real.with_benchmark_filter(filter)),
            Backend::Guest(plan) => Backend::Guest(Plan { filter, ..plan }),
        })
    }

    /// See [`criterion::Criterion::configure_from_args`].
    #[must_use]
    pub fn configure_from_args(self) -> Self {
        self.map(criterion::Criterion::configure_from_args, |_| {
            Plan::from_arguments(std::env::args().skip(1))
        })
    }

    #[doc(hidden)]
    pub fn final_summary(&self) {
        if let Backend::Real(real) = &self.0 {
            real.final_summary();
        }
    }

    /// See [`criterion::Criterion::benchmark_group`].
    pub fn benchmark_group<S: Into<String>>(&mut self, name: S) -> BenchmarkGroup<'_, M> {
        BenchmarkGroup(match &mut self.0 {
            Backend::Real(real) => Backend::Real(real.benchmark_group(name)),
            Backend::Guest(plan) => Backend::Guest((plan, name.into())),
        })
    }

    fn map<M2: Measurement>(
        self,
        change_real: impl FnOnce(criterion::Criterion<M>) -> criterion::Criterion<M2>,
        change_plan: impl FnOnce(Plan) -> Plan,
    ) -> Criterion<M2> {
        Criterion(match self.0 {
            Backend::Real(real) => Backend::Real(change_real(real)),
            Backend::Guest(plan) => Backend::Guest(change_plan(plan)),
        })
    }
}

impl<M: Measurement + 'static> Criterion<M> {
    /// See [`criterion::Criterion::bench_function`].
    pub fn bench_function<F>(&mut self, id: &str, mut benchmark: F) -> &mut Self
    where
        F: FnMut(&mut Bencher<'_, M>),
    {
        match &mut self.0 {
            Backend::Real(real) => {
                real.bench_function(id, |real| benchmark(&mut Bencher::real(real)));
            }
            Backend::Guest(plan) => plan.run(id, |run| benchmark(&mut Bencher::guest(run))),
        }
        self
    }

    /// See [`criterion::Criterion::bench_with_input`].
    pub fn bench_with_input<F, I>(
        &mut self,
        id: BenchmarkId,
        input: &I,
        mut benchmark: F,
    ) -> &mut Self
    where
        F: FnMut(&mut Bencher<'_, M>, &I),
    {
        match &mut self.0 {
            Backend::Real(real) => {
                real.bench_with_input(id.into_real(), input, |real, input| {
                    benchmark(&mut Bencher::real(real), input);
                });
            }
            Backend::Guest(plan) => plan.run(&id.into_text(), |run| {
                benchmark(&mut Bencher::guest(run), black_box(input));
            }),
        }
        self
    }
}
