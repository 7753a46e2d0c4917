//! The exits at the end of optimised code, through which it is deoptimised.
//!
//! A check that fails branches to an eager exit. A call has a lazy one, to which its return address is moved if
//! the code becomes invalid while the call runs.

use std::collections::VecDeque;

use iced_x86::{Decoder, DecoderOptions, FlowControl};

use super::code::Code;
use super::heap::{ELEMENTS, Heap, Object};
use crate::memory::Address;

/// `call [r13 + offset]`
const EXIT_SIZE: u32 = 4;
const MAX_METADATA: usize = 1 << 20;
const MAX_FOLLOWED: usize = 256;
/// In `DeoptimizationData`, after the inlinings. Each exit has an entry of three words.
const FIRST_OFFSET: u64 = 1;
const EAGER_COUNT: u64 = 2;
const LAZY_COUNT: u64 = 3;
const ENTRIES: u64 = 4;
const TRANSLATION_IN_ENTRY: u64 = 1;

pub(super) struct Exits<'a> {
    heap: Heap<'a>,
    code: &'a Code,
    /// Of the inlinings' place in the `DeoptimizationData`.
    fields: Address,
    first_offset: u32,
    eager_count: u32,
    count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Call {
    return_offset: u32,
    exit: u32,
}

/// An entry of a safepoint table has a call's return offset, the number of its exit plus one, and the offset of
/// that exit plus one, each in as few bytes as the table needs. What surrounds the three differs by compiler
/// and by version, so they are found by their agreement with each other.
fn calls(safepoints: &[u8], first_offset: u32, count: u32) -> impl Iterator<Item = Call> {
    let offset_of = move |exit: u32| exit.wrapping_mul(EXIT_SIZE).wrapping_add(first_offset);
    let width = |largest: u32| (largest.max(1).ilog2() / 8 + 1) as usize;
    let number = |bytes: &[u8]| (bytes.iter()).rfold(0, |sum, &byte| sum << 8 | u32::from(byte));
    let offset_width = width(offset_of(count.wrapping_sub(1)).wrapping_add(1));
    let entries = safepoints.windows(2 * offset_width + width(count));
    entries.filter_map(move |entry| {
        let (return_offset, rest) = entry.split_at(offset_width);
        let (exit, offset) = rest.split_at(width(count));
        let (return_offset, exit) = (number(return_offset), number(exit).checked_sub(1)?);
        let agrees = exit < count && number(offset).checked_sub(1)? == offset_of(exit);
        (agrees && return_offset <= first_offset).then_some(Call {
            return_offset,
            exit,
        })
    })
}

impl<'a> Exits<'a> {
    pub fn read(heap: Heap<'a>, code: &'a Code, data: &Object) -> Option<Self> {
        let fields = (data.at + ELEMENTS.into()).element(heap.layout.deoptimization.inlinings, 8);
        let number = |index| heap.word(fields.element(index, 8))?.natural();
        let eager_count = number(EAGER_COUNT)?;
        Some(Self {
            heap,
            code,
            fields,
            first_offset: number(FIRST_OFFSET)?,
            eager_count,
            count: eager_count.checked_add(number(LAZY_COUNT)?)?,
        })
    }

    fn at(&self, offset: u32) -> Option<u32> {
        Some(offset.checked_sub(self.first_offset)? / EXIT_SIZE).filter(|&exit| exit < self.count)
    }

    /// The safepoint table is the first thing after the instructions.
    fn calls(&self) -> Option<Vec<Call>> {
        let Code {
            start,
            size,
            metadata_size,
            ..
        } = *self.code;
        let metadata =
            (self.heap.memory).bytes(start + size.into(), metadata_size.into(), MAX_METADATA)?;
        Some(calls(&metadata, self.first_offset, self.count).collect())
    }

    /// Where a call would have returned to, if its return address has been moved. Otherwise `offset`.
    pub fn original_return(&self, offset: u32) -> Option<u32> {
        match self.at(offset).filter(|&exit| exit >= self.eager_count) {
            Some(exit) => Some(
                self.calls()?
                    .iter()
                    .find(|it| it.exit == exit)?
                    .return_offset,
            ),
            None => Some(offset),
        }
    }

    /// The exit of the call that returns to `offset`, or else of the next check or call that runs from there.
    /// It is `Some(None)` if the function returns first.
    pub fn next(&self, offset: u32, is_return: bool) -> Option<Option<u32>> {
        let calls = self.calls()?;
        let of_call = |offset| Some(calls.iter().find(|it| it.return_offset == offset)?.exit);
        if let Some(exit) = of_call(offset).filter(|_| is_return) {
            return Some(Some(exit));
        }
        let (mut ways, mut seen) = (VecDeque::from([offset]), Vec::new());
        while let Some(offset) = ways.pop_front().filter(|_| seen.len() < MAX_FOLLOWED) {
            if let Some(exit) = self.at(offset) {
                return Some(Some(exit));
            }
            if offset >= self.code.size || seen.contains(&offset) {
                continue;
            }
            seen.push(offset);
            let bytes: [u8; 15] = self.heap.memory.array(self.code.start + offset.into())?;
            let instruction =
                Decoder::with_ip(64, &bytes, offset.into(), DecoderOptions::NONE).decode();
            let next = u32::try_from(instruction.next_ip()).ok()?;
            let target = u32::try_from(instruction.near_branch_target()).unwrap_or(u32::MAX);
            match instruction.flow_control() {
                FlowControl::Return => break,
                FlowControl::Call | FlowControl::IndirectCall if of_call(next).is_some() => {
                    return Some(of_call(next));
                }
                FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => {
                    ways.push_front(next)
                }
                FlowControl::ConditionalBranch if self.at(target).is_none() => {
                    ways.push_front(next);
                    ways.push_back(target);
                }
                FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
                    ways.push_front(target)
                }
                _ => {}
            }
        }
        Some(None)
    }

    /// Where the exit's translation starts, among those of its code.
    pub fn translation(&self, exit: u32) -> Option<u32> {
        let index = ENTRIES + 3 * u64::from(exit) + TRANSLATION_IN_ENTRY;
        self.heap.word(self.fields.element(index, 8))?.natural()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_found_whatever_surrounds_them() {
        // Exits 1 and 2 of three that start at 0x200, with a call that has no exit between them.
        let table = [
            3, 0, 0, 0, 0x30, 0, 2, 5, 2, 9, 0x40, 0, 0, 0, 0, 9, 0x10, 1, 3, 9, 2, 9,
        ];
        let found = Vec::from_iter(calls(&table, 0x200, 3).map(|it| (it.return_offset, it.exit)));
        assert_eq!(found, [(0x30, 1), (0x110, 2)]);
    }
}
