//! Source lines and inlined calls, from DWARF.

use std::ops::Range;
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult};
use demangle::demangle;

use super::debug_files::Search;
use super::elf::Elf;
use super::sections::{Dwarf, Reader, SectionLoader};
use super::split::SplitUnits;
use crate::format::MAX_INLINE_DEPTH;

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

/// What the source says of one address.
#[derive(Default)]
pub(super) struct Source {
    /// The function that holds it, as a symbol would spell it.
    pub function: Option<Reader>,
    pub line: Option<SourceLine>,
    /// Outermost first.
    pub inlined: Vec<Inlined>,
}

pub(super) struct DebugInfo {
    context: addr2line::Context<Reader>,
    split_units: SplitUnits,
    loader: SectionLoader,
}

fn source_line(location: &addr2line::Location<'_>) -> Option<SourceLine> {
    Some(SourceLine {
        file: location.file?.to_owned(),
        line: location.line.filter(|&n| n > 0)?,
    })
}

impl DebugInfo {
    pub fn read(elf: &Elf, search: &Search) -> Option<Self> {
        let loader = SectionLoader::default();
        let mut dwarf = Dwarf::load(|id| loader.plain(elf, id)).ok()?;
        if let Some(supplement) = search.supplement(elf) {
            dwarf.load_sup(|id| loader.plain(&supplement, id)).ok()?;
        }
        Some(Self {
            context: addr2line::Context::from_dwarf(dwarf).ok()?,
            split_units: SplitUnits::new(search.clone(), elf.clone()),
            loader,
        })
    }

    pub fn memory(&self) -> usize {
        self.loader.memory()
    }

    pub fn find(&self, address: u64) -> Option<Source> {
        // addr2line adds one to it.
        address.checked_add(1)?;
        let mut lookup = self.context.find_frames(address);
        let mut frames = loop {
            lookup = match lookup {
                LookupResult::Output(frames) => break frames.ok()?,
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.split_units.find(&load, &self.loader).map(Arc::new))
                }
            };
        };
        let mut found = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let name = frame.function.map(|function| function.name);
            found.push((name, frame.location.as_ref().and_then(source_line)));
        }
        let (function, line) = found.pop()?;
        let inlined =
            (found.into_iter().rev().take(MAX_INLINE_DEPTH)).filter_map(|(name, line)| {
                let name = demangle(&name?);
                Some(Inlined { name, line })
            });
        Some(Source {
            function,
            line,
            inlined: inlined.collect(),
        })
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
