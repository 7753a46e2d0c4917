//! Decodes frame translations, which say what frames the interpreter would have at an exit from optimised code.
//!
//! Maglev records few source positions or none, and these are the only trace of its lines and inlinings.

use object::{Object, ObjectSection};

use super::tables::numbers;
use crate::elf::Elf;

/// The first opcodes are the frames of JavaScript: two forms of the interpreter's, then two of a builtin's.
const INTERPRETED_FRAMES: u8 = 2;
const JAVASCRIPT_FRAMES: u8 = 4;
const MAX_OPERANDS: u8 = 6;
const MAX_OPERATIONS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TranslatedFrame {
    /// Which of the code's literals is its `SharedFunctionInfo`.
    pub literal: u32,
    /// `None` before the first bytecode.
    pub bytecode_offset: Option<u32>,
}

#[derive(Clone, Copy)]
struct Operation {
    opcode: u8,
    operands: [u64; 3],
}

/// How many operands each opcode has. V8's table of them has only a local symbol, so it is found by the
/// numbers with which it starts and ends.
pub(super) fn operand_counts(elf: &Elf) -> Option<Vec<u8>> {
    const STARTS: [[u32; 7]; 2] = [[5, 3, 3, 3, 2, 1, 3], [6, 4, 3, 3, 2, 1, 3]];
    /// `UINT32_STACK_SLOT`, `UPDATE_FEEDBACK` and `MATCH_PREVIOUS_TRANSLATION`.
    const END: [u8; 3] = [1, 2, 1];
    /// The frames and the two beginnings are within these, and may look like the end.
    const FIRST_OPCODES: usize = 20;
    let words = elf
        .file
        .section_by_name(".rodata")?
        .data()
        .ok()?
        .as_chunks()
        .0;
    let starts = STARTS.map(|start| start.map(u32::to_le_bytes));
    let start =
        (words.windows(7)).position(|found| starts.iter().any(|start| found.iter().eq(start)))?;
    let counts = (words.iter().skip(start).take(u8::MAX.into()))
        .map_while(|&word| u8::try_from(u32::from_le_bytes(word)).ok());
    let mut counts = Vec::from_iter(counts);
    let end = (counts.get(FIRST_OPCODES..)?.windows(END.len())).position(|found| found == END)?;
    counts.truncate(FIRST_OPCODES + end + END.len());
    Some(counts)
}

fn next_operation(bytes: &mut &[u8], counts: &[u8]) -> Option<Operation> {
    let (opcode, mut operands) = (*bytes.split_off_first()?, [0; 3]);
    let count = counts.get(usize::from(opcode)).copied().unwrap_or(0);
    for index in 0..usize::from(count.min(MAX_OPERANDS)) {
        let length = bytes.iter().position(|byte| byte & 0x80 == 0)? + 1;
        let value = numbers(bytes.split_off(..length)?).next()?;
        if let Some(operand) = operands.get_mut(index) {
            *operand = value;
        }
    }
    Some(Operation { opcode, operands })
}

/// The low bit is the sign.
fn natural(operand: u64) -> Option<u32> {
    u32::try_from(operand >> 1)
        .ok()
        .filter(|_| operand & 1 == 0)
}

/// The interpreter's frames in the translation at `start`, from the outermost in.
pub(super) fn frames(table: &[u8], counts: &[u8], start: usize) -> Option<Vec<TranslatedFrame>> {
    let mut own = table.get(start..)?;
    let [distance, _, count] = next_operation(&mut own, counts)?.operands;
    // To save room, a translation may repeat the operations that an earlier one has in the same places.
    let mut earlier = table.get(start.checked_sub(distance.try_into().ok()?)?..)?;
    next_operation(&mut earlier, counts)?;
    let (mut frames, mut left, mut repeats) = (Vec::new(), natural(count)?, 0_u64);
    for _ in 0..MAX_OPERATIONS {
        if left == 0 {
            return Some(frames);
        }
        let mut operation = next_operation(&mut earlier, counts);
        if repeats == 0 {
            let next = next_operation(&mut own, counts)?;
            // The last opcode has the number of repeats as its operand. Any above it is that number itself.
            match (usize::from(next.opcode) + 1).checked_sub(counts.len()) {
                None => (operation, repeats) = (Some(next), 1),
                Some(0) => repeats = next.operands[0],
                Some(above) => repeats = above as u64 - 1,
            }
        }
        repeats = repeats.checked_sub(1)?;
        let Operation { opcode, operands } = operation?;
        left -= u32::from(opcode < JAVASCRIPT_FRAMES);
        if opcode < INTERPRETED_FRAMES {
            frames.push(TranslatedFrame {
                literal: natural(operands[1])?,
                bytecode_offset: natural(operands[0]),
            });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_translation_may_repeat_parts_of_an_earlier_one() {
        // Four frames, a beginning, a value, and the repeat.
        let counts = [3, 3, 3, 3, 3, 1, 1];
        let first = [4, 0, 4, 4, 1, 20, 0, 0, 5, 9, 1, 3, 2, 0];
        let second = [4, 14, 4, 4, 7 + 2, 1, 0x80, 2, 6, 0];
        let found = |start| {
            let frames = frames(&[&first[..], &second].concat(), &counts, start).unwrap();
            Vec::from_iter(frames.iter().map(|it| (it.literal, it.bytecode_offset)))
        };
        assert_eq!(found(0), [(0, Some(10)), (1, None)]);
        assert_eq!(found(14), [(0, Some(10)), (3, Some(128))]);
    }
}
