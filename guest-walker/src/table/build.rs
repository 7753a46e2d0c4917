//! Gathers rows from each source of unwind information, and lays them out by file offset.

use std::ops::Range;

use object::elf::{PF_X, PT_INTERP, PT_LOAD};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{
    Architecture, LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol, SectionKind,
    SymbolKind,
};
use rustc_hash::FxHashMap;

use super::rule::Rule;
use super::{MAGIC, TableError, UnwindTable, dwarf, go, infer};
use crate::flat::{self, Flat};
use crate::memory::index;

pub(super) type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// Ten times what the largest programs have. It bounds the memory that a hostile file can take.
const MAX_ROWS: usize = 1 << 24;
const MAX_RULE_BYTES: usize = 1 << 26;
const MAX_SEGMENTS: usize = 64;

pub(super) fn build(elf: &[u8], debug_elf: Option<&[u8]>) -> Result<UnwindTable, TableError> {
    let elf = Elf::parse(elf)?;
    let is_program = matches!(elf.kind(), ObjectKind::Executable | ObjectKind::Dynamic);
    if elf.architecture() != Architecture::X86_64 || !is_program {
        return Err(TableError::NotAProgram);
    }
    let debug_elf = debug_elf.and_then(|bytes| Elf::parse(bytes).ok());
    let files = || [Some(&elf), debug_elf.as_ref()].into_iter().flatten();
    let code = Code::of(&elf);

    let mut rows = Rows::default();
    let is_go = go::add_rows(&elf, &code, &mut rows).is_some();
    dwarf::add_eh_frame(&elf, &mut rows);
    if !is_go {
        files().find_map(|file| dwarf::add_debug_frame(file, &mut rows));
    }
    rows.drop_overlaps(&code);

    // Some linkers give a library an entry point too, which is then an ordinary function.
    let has_interpreter = segments(&elf, PT_INTERP).next().is_some();
    if elf.kind() == ObjectKind::Executable || has_interpreter {
        rows.make_outermost(elf.entry());
    }

    let starts = files()
        .flat_map(|file| file.symbols().chain(file.dynamic_symbols()))
        .filter(|symbol| symbol.kind() == SymbolKind::Text)
        .filter(|symbol| symbol.name().is_ok_and(|name| !name.contains(".cold")))
        .map(|symbol| symbol.address());
    let seeds = infer::Seeds {
        entry: elf.entry(),
        plt: elf.section_by_name(".plt").map(|section| section.address()),
        functions: starts.collect(),
    };
    let described: Vec<Range<u64>> = rows
        .functions
        .iter()
        .map(|function| function.extent.clone())
        .collect();
    infer::add_rows(
        &code,
        &text_ranges(&elf, &code),
        &described,
        &seeds,
        &mut rows,
    );
    rows.drop_overlaps(&code);
    Ok(rows.finish(&code))
}

pub(super) fn segments<'a>(
    elf: &Elf<'a>,
    kind: object::elf::ProgramType,
) -> impl Iterator<Item = &'a object::elf::ProgramHeader64<LittleEndian>> + use<'a> {
    let headers = elf.elf_program_headers().iter();
    headers
        .filter(move |header| header.p_type(LittleEndian) == kind)
        .take(MAX_SEGMENTS)
}

/// Where instructions are: some linkers put constants in the executable segment too.
fn text_ranges(elf: &Elf, code: &Code) -> Vec<Range<u64>> {
    let mut ranges: Vec<Range<u64>> = (elf.sections())
        .filter(|section| section.kind() == SectionKind::Text)
        .map(|section| section.address()..section.address().saturating_add(section.size()))
        .collect();
    if ranges.is_empty() {
        ranges.extend(code.segments.iter().map(Segment::extent));
    }
    ranges.retain(|range| code.holds(range));
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| later.start < earlier.end);
    ranges
}

/// The executable segments.
pub(super) struct Code<'a> {
    segments: Vec<Segment<'a>>,
}

struct Segment<'a> {
    address: u64,
    file_offset: u64,
    bytes: &'a [u8],
}

impl Segment<'_> {
    fn extent(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }
}

impl<'a> Code<'a> {
    fn of(elf: &Elf<'a>) -> Self {
        let executable =
            segments(elf, PT_LOAD).filter(|header| header.p_flags(LittleEndian).contains(PF_X));
        let segments = executable.filter_map(|header| {
            Some(Segment {
                address: Some(header.p_vaddr(LittleEndian)).filter(|address| address >> 62 == 0)?,
                file_offset: header.p_offset(LittleEndian),
                bytes: header.data(LittleEndian, elf.data()).ok()?,
            })
        });
        Self {
            segments: segments.collect(),
        }
    }

    fn segment(&self, address: u64) -> Option<&Segment<'a>> {
        self.segments
            .iter()
            .find(|segment| segment.extent().contains(&address))
    }

    fn holds(&self, range: &Range<u64>) -> bool {
        !range.is_empty()
            && self
                .segment(range.start)
                .is_some_and(|segment| range.end <= segment.extent().end)
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes(&self, address: u64) -> &'a [u8] {
        self.segment(address).map_or(&[], |segment| {
            &segment.bytes[index(address - segment.address)..]
        })
    }

    pub fn file_offset(&self, address: u64) -> Option<u32> {
        let segment = self.segment(address)?;
        u32::try_from(segment.file_offset + (address - segment.address)).ok()
    }
}

/// Rows by virtual address, grouped by function, with each distinct rule stored once.
#[derive(Default)]
pub(super) struct Rows {
    functions: Vec<Function>,
    /// An address, and the position of the rule that holds from there.
    rows: Vec<(u64, u32)>,
    stored: Vec<u8>,
    rule_positions: FxHashMap<Rule, u32>,
    byte_positions: FxHashMap<Vec<u8>, u32>,
}

struct Function {
    extent: Range<u64>,
    rows: Range<usize>,
}

impl Rows {
    pub fn is_full(&self) -> bool {
        self.rows.len().max(self.functions.len()) >= MAX_ROWS || self.stored.len() >= MAX_RULE_BYTES
    }

    /// Starts a function. Of two that overlap, the lower is kept, or else the one added first.
    pub fn begin(&mut self, extent: Range<u64>) {
        self.functions.push(Function {
            extent,
            rows: self.rows.len()..self.rows.len(),
        });
    }

    /// Adds a row to the latest function, in order of address.
    pub fn push(&mut self, address: u64, rule: Rule) {
        if self.is_full() {
            // The previous row must not reach over code that it does not describe.
            if let Some(function) = self.functions.last_mut() {
                function.extent.end = function.extent.end.min(address);
            }
            return;
        }
        let position = self.position(rule);
        if let Some(function) = self.functions.last_mut()
            && function.extent.contains(&address)
            && self.rows[function.rows.clone()]
                .last()
                .is_none_or(|last| last.1 != position)
        {
            self.rows.push((address, position));
            function.rows.end += 1;
        }
    }

    /// Stores bytes that a rule refers to, and gives their position.
    pub fn store(&mut self, bytes: Vec<u8>) -> u32 {
        *self
            .byte_positions
            .entry(bytes)
            .or_insert_with_key(|bytes| append(&mut self.stored, bytes))
    }

    fn position(&mut self, rule: Rule) -> u32 {
        *self
            .rule_positions
            .entry(rule)
            .or_insert_with(|| append(&mut self.stored, &flat::encode(&rule)))
    }

    fn drop_overlaps(&mut self, code: &Code) {
        self.functions
            .retain(|function| code.holds(&function.extent) && !function.rows.is_empty());
        self.functions.sort_by_key(|function| function.extent.start);
        self.functions
            .dedup_by(|later, earlier| later.extent.start < earlier.extent.end);
    }

    fn make_outermost(&mut self, start: u64) {
        let outermost = self.position(Rule::Outermost);
        if let Some(function) = self
            .functions
            .iter()
            .find(|function| function.extent.start == start)
        {
            self.rows[function.rows.clone()]
                .iter_mut()
                .for_each(|row| row.1 = outermost);
        }
    }

    fn finish(mut self, code: &Code) -> UnwindTable {
        let unknown = self.position(Rule::Unknown);
        self.functions
            .sort_by_key(|function| code.file_offset(function.extent.start));
        let mut table: Vec<(u32, u32)> = Vec::with_capacity(self.rows.len());
        for function in &self.functions {
            let Some(first) = code.file_offset(function.extent.start) else {
                continue;
            };
            for &(address, position) in self.rows[function.rows.clone()]
                .iter()
                .chain([&(function.extent.end, unknown)])
            {
                let Ok(offset) =
                    u32::try_from(u64::from(first) + (address - function.extent.start))
                else {
                    break;
                };
                table.pop_if(|last| last.0 == offset);
                if table
                    .last()
                    .is_none_or(|last| last.0 < offset && last.1 != position)
                {
                    table.push((offset, position));
                }
            }
        }
        let starts = flat::pack_u32s(table.iter().map(|row| row.0));
        let positions = flat::pack_u32s(table.iter().map(|row| row.1));
        UnwindTable {
            flat: Flat::join(MAGIC, [&starts, &positions, &self.stored]),
        }
    }
}

fn append(stored: &mut Vec<u8>, bytes: &[u8]) -> u32 {
    let position = u32::try_from(stored.len()).unwrap_or(u32::MAX);
    stored.extend_from_slice(bytes);
    position
}
