//! Counts words, inside a region that `vmprof check --region count` can gate.

use std::collections::BTreeMap;
use std::hint::black_box;

use vmprof_marks::Region;

const ITERATIONS: u64 = 40;

#[inline(never)]
fn count_words(text: &str) -> BTreeMap<&str, u32> {
    let mut counts = BTreeMap::new();
    for word in text.split_whitespace() {
        *counts.entry(word).or_default() += 1;
    }
    counts
}

fn main() {
    let text: String = (0..20_000).map(|n| format!("word{} ", n % 997)).collect();
    let region = Region::begin("count");
    for _ in 0..ITERATIONS {
        black_box(count_words(black_box(&text)));
    }
    region.end(ITERATIONS);
}
