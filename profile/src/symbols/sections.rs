//! Loads the DWARF sections that names and lines need.

use std::cell::Cell;
use std::sync::Arc;

use gimli::{EndianArcSlice, LittleEndian, SectionId};

use super::elf::Elf;
use super::partial_units::without_line_tables;

pub(super) type Reader = EndianArcSlice<LittleEndian>;
pub(super) type Dwarf = gimli::Dwarf<Reader>;

/// Counts the bytes that it has loaded.
#[derive(Default)]
pub(super) struct SectionLoader(Cell<usize>);

impl SectionLoader {
    pub fn memory(&self) -> usize {
        self.0.get()
    }

    pub fn plain(&self, elf: &Elf, id: SectionId) -> gimli::Result<Reader> {
        Ok(self.load(elf, id, Some(id.name())))
    }

    /// From a `.dwo` or `.dwp` file.
    pub fn split(&self, elf: &Elf, id: SectionId) -> gimli::Result<Reader> {
        Ok(self.load(elf, id, id.dwo_name()))
    }

    pub fn keep(&self, bytes: Arc<[u8]>) -> Reader {
        self.0.set(self.0.get() + bytes.len());
        Reader::new(bytes, LittleEndian)
    }

    fn load(&self, elf: &Elf, id: SectionId, name: Option<&str>) -> Reader {
        use SectionId::{DebugAbbrev, DebugAddr, DebugAranges, DebugCuIndex, DebugInfo, DebugLine};
        use SectionId::{DebugLineStr, DebugRanges, DebugRngLists, DebugStr, DebugStrOffsets};
        use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro};
        // The rest, such as variables' locations, is large and of no use here. But a package cannot be
        // cut into units without all the sections that its index names.
        let is_needed = match id {
            DebugAbbrev | DebugAddr | DebugAranges | DebugCuIndex | DebugInfo | DebugLine
            | DebugLineStr | DebugRanges | DebugRngLists | DebugStr | DebugStrOffsets => true,
            DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro => elf.has(".debug_cu_index"),
            _ => false,
        };
        let bytes = name
            .filter(|_| is_needed)
            .and_then(|name| elf.section(name));
        let bytes = bytes.unwrap_or_default();
        self.keep(match id {
            DebugAbbrev => without_line_tables(&bytes).unwrap_or(bytes),
            _ => bytes,
        })
    }
}
