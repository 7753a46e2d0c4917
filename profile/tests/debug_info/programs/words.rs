//! Generics, closures and iterators, which are inlined many deep.

use std::collections::{BTreeMap, HashMap};

#[inline(never)]
fn count(words: impl Iterator<Item = String>) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    for word in words.filter(|it| !it.is_empty()) {
        *counts.entry(word.to_lowercase()).or_default() += 1;
    }
    counts
}

fn main() {
    let mut by_count: BTreeMap<usize, Vec<String>> = BTreeMap::new();
    for (word, count) in count(std::env::args()) {
        by_count.entry(count).or_default().push(word);
    }
    for (count, mut words) in by_count {
        words.sort_by_key(|word| word.chars().rev().collect::<String>());
        println!("{count} {}", words.join(" "));
    }
}
