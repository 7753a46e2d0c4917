//! Small text routines, for the suite to measure.

use std::collections::hash_map::DefaultHasher;
use std::collections::HashMap;
use std::hash::BuildHasherDefault;
use std::io::{self, Write};

/// With fixed keys, so that the same words collide on every run.
pub type WordCounts<'a> = HashMap<&'a str, u32, BuildHasherDefault<DefaultHasher>>;

/// Words and numbers, ten to a line, the same on every run.
pub fn sample(words: usize) -> String {
    let mut text = String::new();
    for index in 0..words {
        let number = index * 7919 % 1009;
        text += ["", "word", "<b>", "R&D"][index % 4];
        text += &number.to_string();
        text.push(if index % 10 == 9 { '\n' } else { ' ' });
    }
    text
}

pub fn count_words(text: &str) -> WordCounts<'_> {
    let mut counts = WordCounts::default();
    for word in text.split_whitespace() {
        *counts.entry(word).or_default() += 1;
    }
    counts
}

pub fn sort_words(words: &mut [&str]) {
    words.sort_unstable();
}

pub fn sum_numbers(text: &str) -> u64 {
    let words = text.split_whitespace();
    words.filter_map(|word| word.parse::<u64>().ok()).sum()
}

pub fn escape_html(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            _ => escaped.push(character),
        }
    }
    escaped
}

pub fn edit_distance(from: &[u8], to: &[u8]) -> usize {
    let mut row: Vec<usize> = (0..=to.len()).collect();
    for (index, old) in from.iter().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], index + 1);
        for (column, new) in to.iter().enumerate() {
            let replaced = diagonal + usize::from(old != new);
            diagonal = row[column + 1];
            row[column + 1] = replaced.min(diagonal + 1).min(row[column] + 1);
        }
    }
    row[to.len()]
}

#[inline(never)]
pub fn checksum(bytes: &[u8]) -> u32 {
    let mix = |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    bytes.iter().fold(0x811c_9dc5, mix)
}

/// Encodes runs as a length and a byte, and ends with a checksum of the start of the input.
pub fn pack(bytes: &[u8]) -> Vec<u8> {
    const CHECKED_BYTES: usize = 256;
    let mut packed = Vec::with_capacity(2 * bytes.len() + 4);
    for run in bytes.chunk_by(|a, b| a == b) {
        for piece in run.chunks(u8::MAX.into()) {
            packed.extend([piece.len() as u8, piece[0]]);
        }
    }
    let checked = &bytes[..bytes.len().min(CHECKED_BYTES)];
    packed.extend(checksum(checked).to_le_bytes());
    packed
}

/// Writes each line as it comes, as a log does.
pub fn write_lines(mut output: impl Write, text: &str) -> io::Result<()> {
    let mut lines = text.split_inclusive('\n');
    lines.try_for_each(|line| output.write_all(line.as_bytes()))
}
