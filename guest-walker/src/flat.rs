//! The container for stored tables: a few byte arrays that are used where they lie.

use std::ops::Range;

use crate::memory::index;

/// Changes whenever stored tables must be built again. It belongs in the key of any cache.
pub const TABLE_FORMAT: u32 = 13;

/// Stored bytes are not a table that this version wrote.
#[derive(Debug, thiserror::Error)]
#[error("the stored table is damaged or from another version of vmprof")]
pub struct DamagedTable;

/// `N` arrays in one buffer, behind a magic, the format and their lengths.
#[derive(Clone)]
pub(crate) struct Flat<const N: usize> {
    bytes: Vec<u8>,
    parts: [Range<usize>; N],
}

impl<const N: usize> Flat<N> {
    pub fn join(magic: [u8; 4], arrays: [&[u8]; N]) -> Self {
        let mut bytes = [magic, TABLE_FORMAT.to_le_bytes()].concat();
        for array in arrays {
            bytes.extend((array.len() as u64).to_le_bytes());
        }
        let parts = arrays.map(|array| {
            bytes.extend_from_slice(array);
            bytes.len() - array.len()..bytes.len()
        });
        Self { bytes, parts }
    }

    pub fn split(magic: [u8; 4], bytes: Vec<u8>) -> Result<Self, DamagedTable> {
        let lengths = bytes
            .strip_prefix(&magic)
            .and_then(|rest| rest.strip_prefix(&TABLE_FORMAT.to_le_bytes()))
            .and_then(|rest| rest.as_chunks().0.first_chunk::<N>())
            .ok_or(DamagedTable)?;
        let mut end = 8 + 8 * N;
        let parts = lengths.map(|length| {
            let start = end;
            end = start.saturating_add(index(u64::from_le_bytes(length)));
            start..end
        });
        if end == bytes.len() {
            Ok(Self { bytes, parts })
        } else {
            Err(DamagedTable)
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn part(&self, number: usize) -> &[u8] {
        &self.bytes[self.parts[number].clone()]
    }

    /// In a part that holds sorted `u32`s, the position of the last one at or below `key`.
    pub fn floor(&self, number: usize, key: u32) -> Option<usize> {
        let keys = self.part(number).as_chunks().0;
        keys.partition_point(|&entry| u32::from_le_bytes(entry) <= key)
            .checked_sub(1)
    }

    pub fn u32(&self, number: usize, position: usize) -> Option<u32> {
        self.part(number)
            .as_chunks()
            .0
            .get(position)
            .copied()
            .map(u32::from_le_bytes)
    }
}

pub(crate) fn pack_u32s(values: impl IntoIterator<Item = u32>) -> Vec<u8> {
    values.into_iter().flat_map(u32::to_le_bytes).collect()
}

pub(crate) fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always fits in a Vec")
}

/// The little-endian `u32` at byte `at`.
pub(crate) fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The little-endian `u64` at byte `at`.
pub(crate) fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The bytes before the first NUL, or all of them.
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrays_come_back_and_any_other_length_is_refused() {
        let joined = Flat::join(*b"test", [&pack_u32s([3, 8, 8, 20]), b"", b"xyz"]);
        let bytes = joined.as_bytes();
        let split = Flat::<3>::split(*b"test", bytes.to_vec()).unwrap();
        assert_eq!(split.part(2), b"xyz");
        let floors = [2, 3, 8, 19, 99].map(|key| split.floor(0, key));
        assert_eq!(floors, [None, Some(0), Some(2), Some(2), Some(3)]);

        assert!(Flat::<3>::split(*b"else", bytes.to_vec()).is_err());
        assert!(Flat::<3>::split(*b"test", [bytes, &[0]].concat()).is_err());
        for length in 0..bytes.len() {
            assert!(Flat::<3>::split(*b"test", bytes[..length].to_vec()).is_err());
        }
    }
}
