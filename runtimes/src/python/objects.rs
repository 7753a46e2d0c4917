//! Reads CPython's strings and bytes, and structures in one piece.

use guest_walker::PAGE_SIZE;

use super::layout::Objects;
use crate::fingerprint::Fingerprint;
use crate::memory::{Address, Memory};
use crate::site::MAX_TEXT;

/// A string's header, and enough characters for most names and paths.
const TEXT_BYTES: usize = 128;
const MAX_BYTES: usize = 4 << 20;

/// The start of a structure: `N` bytes, or as many as lie before a page that is not there.
pub(super) struct Fields<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Fields<N> {
    #[inline]
    pub fn read(memory: Memory, at: Address) -> Option<Self> {
        let mut fields = Self {
            bytes: [0; N],
            length: N,
        };
        if memory.read(at, &mut fields.bytes).is_none() {
            fields.length = N.min(PAGE_SIZE - usize::try_from(at.0).ok()? % PAGE_SIZE);
            memory.read(at, &mut fields.bytes[..fields.length])?;
        }
        Some(fields)
    }

    #[inline]
    fn from(&self, offset: u64) -> Option<&[u8]> {
        self.bytes.get(usize::try_from(offset).ok()?..self.length)
    }

    #[inline]
    pub fn address(&self, offset: u64) -> Option<Address> {
        Some(Address(u64::from_le_bytes(
            *self.from(offset)?.first_chunk()?,
        )))
    }

    #[inline]
    pub fn i32(&self, offset: u64) -> Option<i32> {
        Some(i32::from_le_bytes(*self.from(offset)?.first_chunk()?))
    }

    #[inline]
    pub fn u8(&self, offset: u64) -> Option<u8> {
        self.from(offset)?.first().copied()
    }
}

impl Objects {
    /// Gives `look` the characters of a compact string, cut at [`MAX_TEXT`] bytes, and the size of one.
    #[inline]
    fn with_characters<T>(
        &self,
        memory: Memory,
        at: Address,
        look: impl FnOnce(&[u8], usize) -> T,
    ) -> Option<T> {
        let fields = Fields::<TEXT_BYTES>::read(memory, at)?;
        let state = fields
            .i32(self.text_state)?
            .checked_shr(self.text_kind_bit.into())?;
        let (start, width) = match state & 0b11111 {
            0b11001 => (self.ascii_text, 1),
            0b01001 => (self.other_text, 1),
            0b01010 => (self.other_text, 2),
            0b01100 => (self.other_text, 4),
            _ => return None,
        };
        let length = usize::try_from(fields.address(self.size)?.0).ok()?;
        let length = length.checked_mul(width)?.min(MAX_TEXT);
        if let Some(characters) = fields.from(start)?.get(..length) {
            return Some(look(characters, width));
        }
        let characters = &mut [0; MAX_TEXT][..length];
        memory.read(at + start, characters)?;
        Some(look(characters, width))
    }

    #[inline]
    pub fn text_fingerprint(&self, memory: Memory, at: Address) -> Option<Fingerprint> {
        self.with_characters(memory, at, |bytes, _| Fingerprint::of(0).and_bytes(bytes))
    }

    pub fn text(&self, memory: Memory, at: Address) -> Option<String> {
        self.with_characters(memory, at, |bytes, width| {
            let number = |it: &[u8]| it.iter().rfold(0, |all, &byte| all << 8 | u32::from(byte));
            (bytes.chunks(width))
                .map(|it| char::from_u32(number(it)).unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect()
        })
    }

    pub fn bytes(&self, memory: Memory, at: Address) -> Option<Vec<u8>> {
        memory.bytes(at + self.bytes, memory.u64(at + self.size)?, MAX_BYTES)
    }

    /// Of the first 256.
    pub fn bytes_fingerprint(&self, memory: Memory, at: Address) -> Option<Fingerprint> {
        let length = usize::try_from(memory.u64(at + self.size)?).ok()?;
        let bytes = &mut [0; 256][..length.min(256)];
        memory.read(at + self.bytes, bytes)?;
        Some(Fingerprint::of(length as u64).and_bytes(bytes))
    }
}
