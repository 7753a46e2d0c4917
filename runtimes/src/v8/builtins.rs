//! Finds V8's builtins, which include its interpreter: in its file, and wherever it has copied them.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use guest_walker::{Mapping, ModuleId, PAGE_SIZE};
use object::{Object, ObjectSection};
use serde::{Deserialize, Serialize};

use crate::elf::Elf;
use crate::memory::{Address, Memory};

const PAGE: u64 = PAGE_SIZE as u64;
/// Builtins take between 1.5 and 2.5 MiB.
const MIN_SIZE: u64 = 1 << 20;
/// V8 rounds a copy up, to its own pages at most.
const MAX_PADDING: u64 = 256 << 10;
/// Each worker thread may have one.
const MAX_COPIES: usize = 16;

/// The embedded blob, in the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Blob {
    address: u64,
    size: u64,
    first_bytes: [u8; 32],
}

impl Blob {
    pub fn find(elf: &Elf) -> Option<Self> {
        let (address, size) = Self::by_symbols(elf).or_else(|| Self::by_unwind_table(elf))?;
        Some(Self {
            address,
            size,
            first_bytes: *elf.bytes(address)?.first_chunk()?,
        })
    }

    fn by_symbols(elf: &Elf) -> Option<(u64, u64)> {
        let size = u32::from_le_bytes(elf.variable("v8_Default_embedded_blob_code_size_")?);
        let start = elf.symbol("v8_Default_embedded_blob_code_")?;
        Some((start.address, size.into()))
    }

    /// In a stripped file, it is by far the longest run of code with no unwind information.
    fn by_unwind_table(elf: &Elf) -> Option<(u64, u64)> {
        let section = elf.file.section_by_name(".eh_frame")?;
        let table = EhFrame::new(section.data().ok()?, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let (mut entries, mut functions) = (table.entries(&bases), Vec::new());
        while let Some(entry) = entries.next().ok()? {
            if let CieOrFde::Fde(partial) = entry {
                let function = partial.parse(EhFrame::cie_from_offset).ok()?;
                functions.push((function.initial_address(), function.end_address()));
            }
        }
        functions.sort_unstable();
        let gaps = (functions.iter().zip(functions.iter().skip(1))).filter_map(|(last, next)| {
            let start = last.1.checked_next_multiple_of(PAGE)?;
            Some((start, next.0.checked_sub(start)?))
        });
        (gaps.max_by_key(|&(_, size)| size)).filter(|&(_, size)| size >= MIN_SIZE)
    }
}

/// The builtins of one process. So that generated code reaches them with short calls, V8 may map them again
/// beside it, or failing that copy them there.
pub(super) struct Builtins {
    pub original: Range<Address>,
    first_bytes: [u8; 32],
    copies: Vec<Range<Address>>,
    /// The mapping that the walk is in, if it is anonymous, has the size of a copy and is yet to be read.
    candidate: Option<Range<Address>>,
}

impl Builtins {
    pub fn new(blob: &Blob, bias: u64) -> Self {
        let start = Address(blob.address) + bias;
        Self {
            original: start..start + blob.size,
            first_bytes: blob.first_bytes,
            copies: Vec::with_capacity(MAX_COPIES),
            candidate: None,
        }
    }

    pub fn enter(&mut self, mapping: &Mapping) {
        let range = Address::from(mapping.start)..mapping.end.into();
        self.candidate = None;
        if range.contains(&self.original.start) || self.copies.contains(&range) {
            return;
        }
        // A copy goes with its worker, and its addresses may be used again.
        (self.copies).retain(|copy| copy.end <= range.start || range.end <= copy.start);
        let size = self.original.end.above(self.original.start);
        if range.end.above(range.start).abs_diff(size) <= MAX_PADDING {
            match mapping.module {
                ModuleId::ANONYMOUS => self.candidate = Some(range),
                _ => self.remember(range),
            }
        }
    }

    /// Finds out whether the mapping that was last entered is a copy.
    #[inline]
    pub fn examine(&mut self, memory: Memory) {
        if let Some(range) = self.candidate.take()
            && memory.array(range.start) == Some(self.first_bytes)
        {
            self.remember(range);
        }
    }

    fn remember(&mut self, copy: Range<Address>) {
        self.copies.truncate(MAX_COPIES - 1);
        self.copies.insert(0, copy);
    }

    pub fn contains(&self, at: Address) -> bool {
        self.original.contains(&at) || self.copies.iter().any(|copy| copy.contains(&at))
    }
}
