//! HotSpot's `CompressedReadStream`, in which it keeps scopes and line numbers.

/// From this version on, no byte of a number is zero.
const EXCLUDES_ZERO: u64 = 20;
/// A byte from here up is followed by another.
const HIGH: u8 = 192;

pub(super) struct Stream<'a> {
    bytes: std::slice::Iter<'a, u8>,
    excluded: u8,
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], major: u64) -> Self {
        Self {
            bytes: bytes.iter(),
            excluded: (major >= EXCLUDES_ZERO).into(),
        }
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        for shift in [0, 6, 12, 18, 24] {
            let byte = *self.bytes.next()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excluded)?) << shift);
            if byte < HIGH {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i32> {
        let folded = self.unsigned()?;
        Some((folded >> 1).cast_signed() ^ -(folded & 1).cast_signed())
    }

    /// Takes the stream for a method's line table, which is in no order.
    pub fn line_of(mut self, wanted: u32) -> Option<u32> {
        let (mut bci, mut line, mut best) = (0_u32, 0_u32, None);
        loop {
            let (bytecodes, lines) = match *self.bytes.next()? {
                0 => return best.map(|(_, line)| line),
                0xff => (self.signed()?, self.signed()?),
                both => ((both >> 3).into(), (both & 7).into()),
            };
            bci = bci.wrapping_add_signed(bytecodes);
            line = line.wrapping_add_signed(lines);
            if bci == wanted {
                return Some(line);
            }
            if bci < wanted && best.is_none_or(|(start, _)| bci >= start) {
                best = Some((bci, line));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_each_version_writes_them() {
        assert_eq!(Stream::new(&[191], 17).unsigned(), Some(191));
        assert_eq!(Stream::new(&[200, 2], 17).unsigned(), Some(328));
        assert_eq!(Stream::new(&[200, 2], 21).unsigned(), Some(263));
        assert_eq!(Stream::new(&[0], 21).unsigned(), None);
    }

    #[test]
    fn a_bytecode_has_the_line_of_the_nearest_entry_before_it() {
        // Line 20 from bytecode 0, line 21 from 4, and line 19 from 10.
        let table = [0xff, 0, 40, 4 << 3 | 1, 0xff, 12, 3, 0];
        let lines = [0, 3, 4, 9, 50].map(|bci| Stream::new(&table, 17).line_of(bci));
        assert_eq!(lines, [20, 20, 21, 21, 19].map(Some));
    }
}
