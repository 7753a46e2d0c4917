//! Reads V8's strings, in each of their representations.

use std::ops::Range;

use super::heap::{Heap, Tagged};
use crate::memory::{Address, Memory};
use crate::site::MAX_TEXT;

const LENGTH: u8 = 12;
/// The characters, or the first field of any other representation.
const FIRST: u64 = 16;
const SECOND: u64 = 24;
/// In an `ExternalStringResource`, after its table of methods.
const CACHED_DATA: u64 = 8;

/// These are parts of an instance type.
const FIRST_OTHER_TYPE: u16 = 0x80;
const IS_UNCACHED: u16 = 0x10;
const IS_ONE_BYTE: u16 = 8;
const REPRESENTATION: u16 = 7;
const SEQUENTIAL: u16 = 0;
const CONS: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;

const MAX_PARTS: usize = 1024;

/// Characters that are together in memory: Latin-1, or UTF-16.
struct Run {
    start: Address,
    length: u32,
    width: u64,
}

impl Run {
    fn append_to(&self, units: &mut Vec<u16>, memory: Memory) -> Option<()> {
        let bytes = memory.bytes(self.start, u64::from(self.length) * self.width, usize::MAX)?;
        match self.width {
            1 => units.extend(bytes.into_iter().map(u16::from)),
            _ => units.extend(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes)),
        }
        Some(())
    }
}

impl Heap<'_> {
    /// `None` for anything but a string.
    pub fn string_length(self, string: Tagged) -> Option<u32> {
        let object = self.object(string, LENGTH)?;
        (object.u32(LENGTH)).filter(|_| object.instance_type < FIRST_OTHER_TYPE)
    }

    /// Some of a string, as UTF-16. The caller bounds the range.
    pub fn code_units(self, string: Tagged, range: Range<u32>) -> Option<Vec<u16>> {
        let (mut units, mut parts) = (Vec::new(), vec![(string, range)]);
        for _ in 0..MAX_PARTS {
            let Some((string, range)) = parts.pop() else {
                return Some(units);
            };
            if range.is_empty() {
                continue;
            }
            let object = self.object(string, LENGTH)?;
            let (kind, first, second) =
                (object.instance_type, object.at + FIRST, object.at + SECOND);
            (kind < FIRST_OTHER_TYPE && range.end <= object.u32(LENGTH)?).then_some(())?;
            let characters = match kind & REPRESENTATION {
                SEQUENTIAL => first,
                EXTERNAL if kind & IS_UNCACHED == 0 => self.memory.pointer(second)?,
                EXTERNAL => (self.memory).pointer(self.memory.pointer(first)? + CACHED_DATA)?,
                THIN => {
                    parts.push((self.word(first)?, range));
                    continue;
                }
                SLICED => {
                    let offset = self.word(second)?.natural()?;
                    let range = range.start.checked_add(offset)?..range.end.checked_add(offset)?;
                    parts.push((self.word(first)?, range));
                    continue;
                }
                CONS => {
                    let (left, right) = (self.word(first)?, self.word(second)?);
                    let split = self.string_length(left)?;
                    let rest = range.start.saturating_sub(split)..range.end.saturating_sub(split);
                    parts.extend([(right, rest), (left, range.start..range.end.min(split))]);
                    continue;
                }
                _ => return None,
            };
            let width = if kind & IS_ONE_BYTE == 0 { 2 } else { 1 };
            let run = Run {
                start: characters.element(range.start, width),
                length: range.end - range.start,
                width,
            };
            run.append_to(&mut units, self.memory)?;
        }
        None
    }

    /// A name or a path, cut at [`MAX_TEXT`].
    pub fn text(self, string: Tagged) -> Option<String> {
        let length = self.string_length(string)?.min(MAX_TEXT.try_into().ok()?);
        Some(String::from_utf16_lossy(
            &self.code_units(string, 0..length)?,
        ))
    }
}
