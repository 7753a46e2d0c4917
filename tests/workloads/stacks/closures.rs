//! Iterators, hashing, formatting and a thread, for the number of milliseconds given.

use std::collections::HashMap;
use std::hint::black_box;
use std::time::{Duration, Instant};

#[inline(never)]
fn count_words(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        let mut counts = HashMap::new();
        for word in (0..500).map(|number| format!("word {}", number * 7919 % 101)) {
            *counts.entry(word).or_insert(0) += 1;
        }
        black_box(counts);
    }
}

fn main() {
    let time = Duration::from_millis(std::env::args().nth(1).unwrap().parse().unwrap()) / 2;
    count_words(time);
    std::thread::spawn(move || count_words(time)).join().unwrap();
}
