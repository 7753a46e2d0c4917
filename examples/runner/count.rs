//! Counts words, inside a region that `vmprof check --region count` can gate.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::process::Command;

const ITERATIONS: u32 = 40;

#[inline(never)]
fn count_words(text: &str) -> BTreeMap<&str, u32> {
    let mut counts = BTreeMap::new();
    for word in text.split_whitespace() {
        *counts.entry(word).or_default() += 1;
    }
    counts
}

/// Outside vmprof there is no such command, and the benchmark runs all the same.
fn mark(arguments: &[&str]) {
    let _ = Command::new("vmprof-mark").args(arguments).status();
}

fn main() {
    let text: String = (0..20_000).map(|n| format!("word{} ", n % 997)).collect();
    mark(&["begin", "count"]);
    for _ in 0..ITERATIONS {
        black_box(count_words(black_box(&text)));
    }
    mark(&["end", "count", "--count", &ITERATIONS.to_string()]);
}
