//! Source lines and inlined calls, from DWARF.

use std::ops::Range;
use std::sync::Arc;

use gimli::{EndianArcSlice, LittleEndian, SectionId};

use super::demangle::demangle;
use super::image::Elf;
use crate::format::MAX_INLINE_DEPTH;

type Reader = EndianArcSlice<LittleEndian>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inlined {
    pub name: String,
    pub line: Option<SourceLine>,
}

pub(super) struct DebugInfo {
    context: addr2line::Context<Reader>,
    /// The size of the sections that it holds.
    pub memory: usize,
}

fn load_section(elf: &Elf, id: SectionId, memory: &mut usize) -> Result<Reader, gimli::Error> {
    use SectionId::{DebugAbbrev, DebugAddr, DebugAranges, DebugInfo, DebugLine, DebugLineStr};
    use SectionId::{DebugRanges, DebugRngLists, DebugStr, DebugStrOffsets};
    // The rest, such as variables' locations, is large and of no use here.
    let bytes = match id {
        DebugAbbrev | DebugAddr | DebugAranges | DebugInfo | DebugLine | DebugLineStr
        | DebugRanges | DebugRngLists | DebugStr | DebugStrOffsets => {
            elf.section(id.name()).unwrap_or_default()
        }
        _ => Arc::default(),
    };
    *memory += bytes.len();
    Ok(Reader::new(bytes, LittleEndian))
}

fn source_line(location: &addr2line::Location<'_>) -> Option<SourceLine> {
    Some(SourceLine {
        file: location.file?.to_owned(),
        line: location.line.filter(|&n| n > 0)?,
    })
}

impl DebugInfo {
    pub fn read(elf: &Elf, supplement: Option<&Elf>) -> Option<Self> {
        let mut memory = 0;
        let mut dwarf = gimli::Dwarf::load(|id| load_section(elf, id, &mut memory)).ok()?;
        if let Some(supplement) = supplement {
            dwarf
                .load_sup(|id| load_section(supplement, id, &mut memory))
                .ok()?;
        }
        Some(Self {
            context: addr2line::Context::from_dwarf(dwarf).ok()?,
            memory,
        })
    }

    /// The line in the function that holds `address`, and the calls inlined there, outermost
    /// first.
    pub fn find(&self, address: u64) -> Option<(Option<SourceLine>, Vec<Inlined>)> {
        // addr2line adds one to it.
        address.checked_add(1)?;
        let mut frames = self.context.find_frames(address).skip_all_loads().ok()?;
        let mut found = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let name = frame.function.map(|function| demangle(&function.name));
            found.push((name, frame.location.as_ref().and_then(source_line)));
        }
        let (_, line) = found.pop()?;
        let inlined = found.into_iter().rev().take(MAX_INLINE_DEPTH);
        Some((
            line,
            inlined
                .filter_map(|(name, line)| Some(Inlined { name: name?, line }))
                .collect(),
        ))
    }

    /// Each address in `range` where the source line changes.
    pub fn lines(&self, range: Range<u64>) -> Vec<(u64, SourceLine)> {
        const MAX_ROWS: usize = 1 << 18;
        let rows = self
            .context
            .find_location_range(range.start, range.end)
            .into_iter()
            .flatten();
        let mut lines: Vec<_> = rows
            .take(MAX_ROWS)
            .filter_map(|(address, _, location)| Some((address, source_line(&location)?)))
            .collect();
        lines.dedup_by(|later, earlier| later.1 == earlier.1);
        lines
    }
}
