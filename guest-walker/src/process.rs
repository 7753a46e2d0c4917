//! A stopped process, as a walk of its stack sees it.

use serde::{Deserialize, Serialize};

use crate::{Frame, ModuleId, UnwindTable, VirtAddr};

/// A stopped process's memory. [`Walker`](crate::Walker) supplies a guest's itself.
pub trait Process {
    /// Reads a word of a stack.
    fn read_u64(&self, at: VirtAddr) -> Option<u64>;

    /// Fills `into` with machine code.
    fn read_code(&self, at: VirtAddr, into: &mut [u8]) -> Option<()>;

    /// The mapping around `at`.
    fn mapping(&mut self, at: VirtAddr) -> Option<Mapping>;

    /// The table that a [`Mapping`] names.
    fn table(&self, number: u32) -> Option<&UnwindTable>;

    /// The table that the process has published for the generated function around `at`, and the
    /// offset of `at` in it.
    fn published_table(&mut self, _at: VirtAddr) -> Option<(u32, u64)> {
        None
    }

    /// Fills `into` from anywhere in the process. This and what follows serve a [`Guide`](crate::Guide).
    fn read_data(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        self.read_code(at, into)
    }

    /// As [`read_data`](Self::read_data), for one word.
    fn read_word(&self, at: VirtAddr) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read_data(at, &mut bytes)?;
        Some(u64::from_le_bytes(bytes))
    }

    /// The first mapping of a file's code that starts at or after `from`.
    fn next_file_code(&mut self, _from: VirtAddr) -> Option<Mapping> {
        None
    }

    /// The base of FS in the thread that is walked.
    fn thread_pointer(&self) -> Option<VirtAddr> {
        None
    }

    /// Differs between any two address spaces, even before and after an exec.
    fn identity(&self) -> Option<u64> {
        None
    }
}

/// A range of a process's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub start: VirtAddr,
    pub end: VirtAddr,
    pub executable: bool,
    /// The [`Frame::offset`] of `start`.
    pub file_offset: u64,
    pub module: ModuleId,
    /// For one [`UserUnwinder`](crate::UserUnwinder), one number must always mean the same table.
    pub table: Option<u32>,
}

impl Mapping {
    pub(crate) const NONE: Self = Self {
        start: VirtAddr(0),
        end: VirtAddr(0),
        executable: false,
        file_offset: 0,
        module: ModuleId::UNKNOWN,
        table: None,
    };

    #[inline]
    pub(crate) fn contains(&self, at: VirtAddr) -> bool {
        (self.start..self.end).contains(&at)
    }

    #[inline]
    pub(crate) fn offset_of(&self, at: VirtAddr) -> u64 {
        self.file_offset.wrapping_add(at.above(self.start))
    }

    #[inline]
    pub(crate) fn frame(&self, at: VirtAddr, is_return_address: bool) -> Frame {
        Frame {
            address: at.0,
            offset: self.offset_of(at),
            module: self.module,
            kernel: false,
            is_return_address,
        }
    }
}
