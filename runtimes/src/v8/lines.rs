//! Turns positions in scripts into lines. V8 seldom has a table of them, so they are counted in the source.

use rustc_hash::FxHashMap;

use super::heap::{Heap, Tagged};
use crate::fingerprint::Fingerprint;

/// Past either of these, all is forgotten, and counted again when it is next needed.
const MAX_SCRIPTS: usize = 4096;
const MAX_LINES: usize = 1 << 21;
const CHUNK: u32 = 2048;
/// In characters. With two bytes for each, it leaves the walk a quarter of its fuel.
const MAX_COUNTED_IN_A_WALK: u32 = 12 << 20;

const LINE_FEED: u16 = 0x0a;
const CARRIAGE_RETURN: u16 = 0x0d;
const SEPARATORS: [u16; 2] = [0x2028, 0x2029];

#[derive(Default)]
pub(super) struct Lines {
    scripts: FxHashMap<Fingerprint, Counted>,
    /// In all of `scripts`.
    lines: usize,
    counted_in_this_walk: u32,
}

/// As much of a script as has been needed.
#[derive(Default)]
struct Counted {
    /// Of each line after the first.
    starts: Vec<u32>,
    length: u32,
    last: u16,
}

pub(super) enum Uncounted {
    /// The source is not in memory, or has too many lines.
    Never,
    /// A later walk will get further.
    NotYet,
}

impl Counted {
    fn extend(&mut self, units: &[u16]) {
        for &unit in units {
            self.length += 1;
            if unit == LINE_FEED && self.last == CARRIAGE_RETURN {
                self.starts.pop();
            }
            if matches!(unit, LINE_FEED | CARRIAGE_RETURN) || SEPARATORS.contains(&unit) {
                self.starts.push(self.length);
            }
            self.last = unit;
        }
    }

    fn lines_before(&self, position: u32) -> usize {
        self.starts.partition_point(|&start| start <= position)
    }
}

impl Lines {
    pub fn end_walk(&mut self) {
        self.counted_in_this_walk = 0;
    }

    /// How many lines of `source` end before `position`.
    pub fn before(
        &mut self,
        heap: Heap,
        script: Fingerprint,
        source: Tagged,
        position: u32,
    ) -> Result<usize, Uncounted> {
        let is_full = self.scripts.len() >= MAX_SCRIPTS || self.lines >= MAX_LINES;
        if is_full && !self.scripts.contains_key(&script) {
            self.scripts.clear();
            self.lines = 0;
        }
        let counted = self.scripts.entry(script).or_default();
        while counted.length < position {
            if self.counted_in_this_walk >= MAX_COUNTED_IN_A_WALK {
                return Err(Uncounted::NotYet);
            }
            let length = (heap.string_length(source))
                .filter(|&length| position <= length && self.lines < 2 * MAX_LINES)
                .ok_or(Uncounted::Never)?;
            let chunk = counted.length..length.min(counted.length.saturating_add(CHUNK));
            let known = counted.starts.len();
            counted.extend(&heap.code_units(source, chunk).ok_or(Uncounted::Never)?);
            self.lines += counted.starts.len() - known;
            self.counted_in_this_walk += CHUNK;
        }
        Ok(counted.lines_before(position))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_terminator_ends_one_line_even_across_chunks() {
        let mut counted = Counted::default();
        for chunk in ["a\nb\r", "\nc\rd\u{2028}e"] {
            counted.extend(&Vec::from_iter(chunk.encode_utf16()));
        }
        let lines = [0, 1, 2, 4, 5, 7, 9].map(|position| counted.lines_before(position));
        assert_eq!(lines, [0, 0, 1, 1, 2, 3, 4]);
    }
}
