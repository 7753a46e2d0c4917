//! Ten ordinary Criterion benchmarks. Nothing here knows of vmprof.

use std::fs::File;
use std::hint::black_box;

use criterion::{criterion_group, criterion_main, BatchSize, BenchmarkId, Criterion, Throughput};

fn words(c: &mut Criterion) {
    let mut group = c.benchmark_group("words");
    for count in [100, 2000] {
        let sample = text::sample(count);
        group.throughput(Throughput::Elements(count as u64));
        group.bench_with_input(BenchmarkId::new("count", count), &sample, |b, sample| {
            b.iter(|| text::count_words(sample));
        });
    }
    let sample = text::sample(2000);
    group.bench_function("sort", |b| {
        let unsorted = || sample.split_whitespace().collect::<Vec<_>>();
        b.iter_batched_ref(
            unsorted,
            |words| text::sort_words(words),
            BatchSize::SmallInput,
        );
    });
    group.finish();
}

fn characters(c: &mut Criterion) {
    let sample = text::sample(2000);
    c.bench_function("sum_numbers", |b| {
        b.iter(|| text::sum_numbers(black_box(&sample)))
    });
    c.bench_function("escape_html", |b| {
        b.iter(|| text::escape_html(black_box(&sample)))
    });
    c.bench_function("write_lines", |b| {
        let null = File::create("/dev/null").unwrap();
        b.iter(|| text::write_lines(&null, black_box(&sample)).unwrap());
    });
}

fn bytes(c: &mut Criterion) {
    let sample = text::sample(2000).into_bytes();
    c.bench_function("checksum", |b| {
        b.iter(|| text::checksum(black_box(&sample)))
    });
    c.bench_function("pack", |b| b.iter(|| text::pack(black_box(&sample))));
    let mut group = c.benchmark_group("edit_distance");
    for length in [16, 256] {
        let pair = sample[..2 * length].split_at(length);
        group.bench_with_input(BenchmarkId::from_parameter(length), &pair, |b, pair| {
            b.iter(|| text::edit_distance(pair.0, pair.1));
        });
    }
    group.finish();
}

criterion_group!(benches, words, characters, bytes);
criterion_main!(benches);
