//! Uses every loop and every form of id, for tests to run beside the real Criterion.

use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::thread::sleep;
use std::time::{Duration, Instant};

use vmprof_criterion::async_executor::AsyncExecutor;
use vmprof_criterion::measurement::WallTime;
use vmprof_criterion::{
    BatchSize, Bencher, BenchmarkGroup, BenchmarkId, Criterion, Throughput, criterion_group,
    criterion_main,
};

struct Spin;

impl AsyncExecutor for Spin {
    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            if let Poll::Ready(output) = future
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
            {
                return output;
            }
        }
    }
}

fn numbers() -> Vec<u32> {
    black_box((0..100).collect())
}

fn time_numbers(iterations: u64) -> Duration {
    let start = Instant::now();
    (0..iterations).for_each(|_| drop(numbers()));
    start.elapsed()
}

fn plain(bencher: &mut Bencher) {
    bencher.iter(numbers);
}

fn ids(criterion: &mut Criterion) {
    criterion.bench_function("alone", plain).bench_with_input(
        BenchmarkId::new("alone", 1),
        &1,
        |b, _| plain(b),
    );
    let mut group = criterion.benchmark_group("ids");
    group
        .throughput(Throughput::Elements(100))
        .bench_function(String::from("function"), plain)
        .bench_function(BenchmarkId::from_parameter(2), plain)
        .bench_with_input(BenchmarkId::new("both", 3), "unsized", |b, _| plain(b));
    group.finish();
}

fn blocking(group: &mut BenchmarkGroup<'_, WallTime>) {
    let slow_setup = || sleep(Duration::from_millis(1));
    group
        .bench_function("custom", |b| b.iter_custom(time_numbers))
        .bench_function("large_drop", |b| b.iter_with_large_drop(numbers))
        .bench_function("slow_setup", |b| b.iter_with_setup(slow_setup, |()| 1))
        .bench_function("batched", |b| {
            b.iter_batched(numbers, |v| v.len(), BatchSize::SmallInput)
        })
        .bench_function("batched_ref", |b| {
            b.iter_batched_ref(numbers, Vec::pop, BatchSize::LargeInput)
        });
}

fn awaiting(group: &mut BenchmarkGroup<'_, WallTime>) {
    let size = BatchSize::NumIterations(3);
    group
        .bench_function("plain", |b| b.to_async(Spin).iter(async || numbers()))
        .bench_function("custom", |b| {
            b.to_async(Spin).iter_custom(async |n| time_numbers(n))
        })
        .bench_function("batched", |b| {
            b.to_async(Spin)
                .iter_batched(numbers, async |v| v.len(), size)
        })
        .bench_function("batched_ref", |b| {
            b.to_async(Spin)
                .iter_batched_ref(numbers, |v| std::future::ready(v.pop()), size)
        });
}

fn loops(criterion: &mut Criterion) {
    blocking(&mut criterion.benchmark_group("blocking"));
    awaiting(&mut criterion.benchmark_group("awaiting"));
}

criterion_group!(short_form, ids);
criterion_group! {
    name = long_form;
    config = Criterion::default().sample_size(10).with_measurement(WallTime);
    targets = loops,
}
criterion_main!(short_form, long_form);
