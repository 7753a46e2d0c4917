//! Decodes the tables that lead from an offset in code to a position in the source.

/// `Wide` and `ExtraWide`, and then the same two for the debugger.
const PREFIXES: u8 = 4;

/// A `SourcePosition`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Position(pub u64);

impl Position {
    /// Each field is stored plus one, so that zero means none.
    fn field(self, shift: u32, bits: u32) -> Option<u32> {
        (u32::try_from(self.0 >> shift & ((1 << bits) - 1)).ok()?).checked_sub(1)
    }

    /// In characters from the start of the script.
    pub fn offset(self) -> Option<u32> {
        let is_in_a_script = self.0 & 1 == 0;
        self.field(1, 30).filter(|_| is_in_a_script)
    }

    /// Which of its code's inlined calls it is in.
    pub fn inlining(self) -> Option<u32> {
        self.field(31, 16)
    }
}

/// Each has seven bits to a byte, from the lowest up.
pub(super) fn numbers(table: &[u8]) -> impl Iterator<Item = u64> {
    let number =
        |bytes: &[u8]| (bytes.iter()).rfold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f));
    table.split_inclusive(|byte| byte & 0x80 == 0).map(number)
}

/// The position that holds at `offset`, in a source position table.
pub(super) fn position_at(table: &[u8], has_breakable_flag: bool, offset: u32) -> Position {
    let (mut numbers, mut at, mut position) = (numbers(table), 0_u64, 0_u64);
    while let (Some(step), Some(change)) = (numbers.next(), numbers.next()) {
        // The low bits are flags.
        at = at.saturating_add(step >> (1 + u8::from(has_breakable_flag)));
        // The first step is from -1, which stands for the function's entry.
        if at > u64::from(offset) + 1 {
            break;
        }
        position = position.wrapping_add(change >> 1 ^ (change & 1).wrapping_neg());
    }
    Position(position)
}

/// The offset of the bytecode for which Sparkplug made the machine code at `offset`. Its table has the length
/// of the prologue, which belongs to no bytecode, and then that of each bytecode's code.
pub(super) fn bytecode_at(table: &[u8], bytecode: &[u8], sizes: &[u8], offset: u32) -> Option<u32> {
    let size = |scale: u8, code: u8| {
        let size = sizes.get(usize::from(scale) * (sizes.len() / 3) + usize::from(code))?;
        Some(usize::from(*size))
    };
    let mut lengths = numbers(table);
    let mut end = lengths.next().filter(|&end| end <= offset.into())?;
    let mut at = 0;
    for length in lengths {
        end = end.saturating_add(length);
        if end > offset.into() {
            return at.try_into().ok();
        }
        at += match *bytecode.get(at..)? {
            [prefix, code, ..] if prefix < PREFIXES => 1 + size(1 + prefix % 2, code)?,
            [code, ..] => size(0, code)?,
            [] => return None,
        };
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_holds_until_the_next() {
        // Offset 2 is at character 99, and offset 7 at 89.
        let tables = [(false, [6, 0x90, 3, 11, 39]), (true, [12, 0x90, 3, 23, 39])];
        for (has_flag, table) in tables {
            let found = [1, 2, 6, 7, 500].map(|at| position_at(&table, has_flag, at).offset());
            assert_eq!(found, [None, Some(99), Some(99), Some(89), Some(89)]);
        }
    }

    #[test]
    fn a_prefix_widens_its_bytecode() {
        let sizes = [[1, 1, 1, 1, 2], [1, 1, 1, 1, 3], [1, 1, 1, 1, 5]].concat();
        let bytecode = [4, 9, 0, 4, 9, 9, 1, 4, 9, 9, 9, 9, 4, 9];
        let found =
            [9, 10, 15, 20, 25, 30].map(|at| bytecode_at(&[10, 5, 5, 5, 5], &bytecode, &sizes, at));
        assert_eq!(found, [None, Some(0), Some(2), Some(6), Some(12), None]);
    }
}
