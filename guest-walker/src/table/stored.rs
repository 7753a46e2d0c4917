//! A finished table, and how it is laid out in bytes.

use std::fmt;

use super::rule::Rule;
use crate::flat::{DamagedTable, Flat};
use crate::memory::index;

pub(super) const MAGIC: [u8; 4] = *b"vmpU";

/// The file offset at which each row starts.
const STARTS: usize = 0;

/// For each row, where its rule is in `RULES`.
const RULE_POSITIONS: usize = 1;

const RULES: usize = 2;

/// How to find the caller from any instruction of one ELF file, by file offset.
#[derive(Clone)]
pub struct UnwindTable {
    pub(super) flat: Flat<3>,
}

impl UnwindTable {
    /// The table as [`from_bytes`](Self::from_bytes) takes it.
    pub fn as_bytes(&self) -> &[u8] {
        self.flat.as_bytes()
    }

    /// Takes a stored table, without copying or parsing it.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, DamagedTable> {
        Ok(Self {
            flat: Flat::split(MAGIC, bytes)?,
        })
    }

    pub(crate) fn rule(&self, file_offset: u64) -> Rule {
        let rule = || {
            let row = self.flat.floor(STARTS, u32::try_from(file_offset).ok()?)?;
            postcard::from_bytes(self.stored(self.flat.u32(RULE_POSITIONS, row)?)).ok()
        };
        rule().unwrap_or(Rule::Unknown)
    }

    /// The stored rules from `position` on.
    pub(crate) fn stored(&self, position: u32) -> &[u8] {
        self.flat
            .part(RULES)
            .get(index(position)..)
            .unwrap_or_default()
    }
}

impl fmt::Debug for UnwindTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UnwindTable({} rows)", self.flat.part(STARTS).len() / 4)
    }
}
