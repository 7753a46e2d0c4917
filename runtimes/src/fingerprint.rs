//! A quick hash of whatever tells one piece of a script's code from any other.

/// Equal fingerprints are taken for equal things, so one must hold contents or serial numbers: an address
/// is reused once its object is freed or moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    #[inline]
    pub fn of(word: u64) -> Self {
        Self(0x243f_6a88_85a3_08d3).and(word)
    }

    /// Both halves of a wide product, so that each bit of the result depends on all of the input.
    #[inline]
    #[must_use]
    #[expect(clippy::cast_possible_truncation, reason = "it takes the low half")]
    pub fn and(self, word: u64) -> Self {
        let product = u128::from(self.0 ^ word) * 0x9e37_79b9_7f4a_7c15;
        Self((product as u64 ^ (product >> 64) as u64).wrapping_add(0x1319_8a2e_0370_7344))
    }

    #[inline]
    #[must_use]
    pub fn and_bytes(self, bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks();
        let last = match bytes.last_chunk() {
            Some(&overlapping) => u64::from_le_bytes(overlapping),
            None => (rest.iter()).fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        (words.iter())
            .fold(self, |hash, &word| hash.and(u64::from_le_bytes(word)))
            .and(last)
            .and(bytes.len() as u64)
    }

    #[inline]
    pub fn value(self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn similar_things_differ() {
        let mut seen = HashSet::new();
        for number in 0..300 {
            for line in 0..300 {
                let name = format!("{}f{number}", "_".repeat(number % 20));
                assert!(seen.insert(Fingerprint::of(line).and_bytes(name.as_bytes())));
            }
        }
        for length in 0..40 {
            assert!(seen.insert(Fingerprint::of(0).and_bytes(&vec![0; length])));
        }
    }
}
