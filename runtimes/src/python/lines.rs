//! Decodes the three forms of CPython's table of lines.

/// How many lines after the code's first the instruction at byte `target` is. One that belongs to no line
/// is counted with the line before it.
pub(super) fn distance(minor: u8, table: &[u8], target: u64) -> i64 {
    match minor {
        ..=9 => from_starts(table, target),
        10 => from_lengths(table, target),
        _ => from_locations(table, target),
    }
}

/// Pairs of how far a line starts after the one before, in bytes and in lines.
fn from_starts(table: &[u8], target: u64) -> i64 {
    let mut start = 0;
    let steps = table.as_chunks().0.iter().map_while(|&[bytes, lines]| {
        start += u64::from(bytes);
        (start <= target).then_some(i64::from(lines.cast_signed()))
    });
    steps.sum()
}

/// Pairs of a range's length and its step in lines, which is -128 for no line.
fn from_lengths(table: &[u8], target: u64) -> i64 {
    let (mut end, mut distance) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        if lines.cast_signed() != i8::MIN {
            distance += i64::from(lines.cast_signed());
        }
        end += u64::from(bytes);
        if end > target {
            break;
        }
    }
    distance
}

/// Each entry starts with a byte that has its top bit set, then four bits of form and three of length.
fn from_locations(table: &[u8], target: u64) -> i64 {
    let (mut end, mut distance) = (0, 0);
    for entry in table.chunk_by(|_, &next| next < 0x80) {
        distance += match entry[0] >> 3 & 0xf {
            form @ 10..=12 => i64::from(form) - 10,
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        };
        end += 2 * (u64::from(entry[0] & 7) + 1);
        if end > target {
            break;
        }
    }
    distance
}

/// Six bits a byte, the lowest first, while bit 6 is set. The lowest of all is the sign.
fn signed_number(bytes: &[u8]) -> i64 {
    let length = bytes.iter().take_while(|&&byte| byte & 0x40 != 0).count() + 1;
    let digits = bytes.iter().take(length.min(6));
    let number = digits.rfold(0, |all, &byte| all << 6 | i64::from(byte & 0x3f));
    if number & 1 == 1 {
        -(number >> 1)
    } else {
        number >> 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_steps_and_steps_back_are_followed() {
        let at = |minor, table: &[u8]| [0, 2, 4, 6].map(|target| distance(minor, table, target));
        assert_eq!(at(9, &[0, 1, 2, 127, 0, 73, 4, 0xfe]), [1, 201, 201, 199]);
        assert_eq!(
            at(10, &[2, 1, 0, 127, 2, 73, 2, 0x80, 2, 0xfe]),
            [1, 201, 201, 199]
        );
        let locations = [0xd8, 4, 9, 0xe8, 0x50, 6, 0xf8, 0xf0, 5, 0, 1, 1];
        assert_eq!(at(11, &locations), [1, 201, 201, 199]);
    }
}
