//! The rows of a table that is being built, and their layout by file offset.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::program::Code;
use super::rule::Rule;
use super::stored::{MAGIC, UnwindTable};
use crate::flat::{self, Flat};

/// Ten times what the largest programs have. It bounds the memory that a hostile file can take.
const MAX_ROWS: usize = 1 << 24;

const MAX_RULE_BYTES: usize = 1 << 26;

/// Rows by virtual address, grouped by function, with each distinct rule stored once.
#[derive(Default)]
pub(super) struct Rows {
    pub(super) functions: Vec<Function>,
    /// An address, and the position of the rule that holds from there.
    rows: Vec<(u64, u32)>,
    stored: Vec<u8>,
    rule_positions: FxHashMap<Rule, u32>,
    byte_positions: FxHashMap<Vec<u8>, u32>,
}

pub(super) struct Function {
    pub(super) extent: Range<u64>,
    rows: Range<usize>,
}

impl Rows {
    pub fn is_full(&self) -> bool {
        self.rows.len().max(self.functions.len()) >= MAX_ROWS || self.stored.len() >= MAX_RULE_BYTES
    }

    /// Starts a function. Of two that overlap, the lower is kept, or else the one added first.
    pub fn begin(&mut self, extent: Range<u64>) {
        self.functions.push(Function {
            extent,
            rows: self.rows.len()..self.rows.len(),
        });
    }

    /// Adds a row to the latest function, in order of address.
    pub fn push(&mut self, address: u64, rule: Rule) {
        if self.is_full() {
            // The previous row must not reach over code that it does not describe.
            if let Some(function) = self.functions.last_mut() {
                function.extent.end = function.extent.end.min(address);
            }
            return;
        }
        let position = self.position(rule);
        if let Some(function) = self.functions.last_mut()
            && function.extent.contains(&address)
            && self.rows[function.rows.clone()]
                .last()
                .is_none_or(|last| last.1 != position)
        {
            self.rows.push((address, position));
            function.rows.end += 1;
        }
    }

    /// Stores bytes that a rule refers to, and gives their position.
    pub fn store(&mut self, bytes: Vec<u8>) -> u32 {
        *self
            .byte_positions
            .entry(bytes)
            .or_insert_with_key(|bytes| append(&mut self.stored, bytes))
    }

    fn position(&mut self, rule: Rule) -> u32 {
        *self
            .rule_positions
            .entry(rule)
            .or_insert_with(|| append(&mut self.stored, &flat::encode(&rule)))
    }

    pub(super) fn drop_overlaps(&mut self, code: &Code) {
        self.functions
            .retain(|function| code.holds(&function.extent) && !function.rows.is_empty());
        self.functions.sort_by_key(|function| function.extent.start);
        self.functions
            .dedup_by(|later, earlier| later.extent.start < earlier.extent.end);
    }

    /// Takes away the caller of the function at `start`, if its extent passes `test`.
    pub(super) fn make_outermost(&mut self, start: u64, test: impl Fn(&Range<u64>) -> bool) {
        let outermost = self.position(Rule::Outermost);
        if let Some(function) = self
            .functions
            .iter()
            .find(|function| function.extent.start == start && test(&function.extent))
        {
            self.rows[function.rows.clone()]
                .iter_mut()
                .for_each(|row| row.1 = outermost);
        }
    }

    pub(super) fn finish(mut self, code: &Code) -> UnwindTable {
        let unknown = self.position(Rule::Unknown);
        self.functions
            .sort_by_key(|function| code.file_offset(function.extent.start));
        let mut table: Vec<(u32, u32)> = Vec::with_capacity(self.rows.len());
        for function in &self.functions {
            let Some(first) = code.file_offset(function.extent.start) else {
                continue;
            };
            for &(address, position) in self.rows[function.rows.clone()]
                .iter()
                .chain([&(function.extent.end, unknown)])
            {
                let Ok(offset) =
                    u32::try_from(u64::from(first) + (address - function.extent.start))
                else {
                    break;
                };
                table.pop_if(|last| last.0 == offset);
                if table
                    .last()
                    .is_none_or(|last| last.0 < offset && last.1 != position)
                {
                    table.push((offset, position));
                }
            }
        }
        let starts = flat::pack_u32s(table.iter().map(|row| row.0));
        let positions = flat::pack_u32s(table.iter().map(|row| row.1));
        UnwindTable {
            flat: Flat::join(MAGIC, [&starts, &positions, &self.stored]),
        }
    }
}

fn append(stored: &mut Vec<u8>, bytes: &[u8]) -> u32 {
    let position = u32::try_from(stored.len()).unwrap_or(u32::MAX);
    stored.extend_from_slice(bytes);
    position
}
