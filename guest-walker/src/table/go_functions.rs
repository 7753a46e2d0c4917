//! Finds and reads Go's function table, in the layouts of Go 1.18 and of 1.20 onwards.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol};

use super::program::Elf;
use crate::flat::{u32_at, u64_at, until_nul};
use crate::memory::index;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
/// What follows the magic: padding, the length of the shortest instruction, and that of a pointer.
const AMD64: u32 = u32::from_le_bytes([0, 0, 1, 8]);

const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;

/// Longer than any name that is looked for.
const MAX_NAME: usize = 32;

pub(super) struct FunctionTable<'a> {
    count: usize,
    text: u64,
    flags_at: usize,
    names: &'a [u8],
    sizes: &'a [u8],
    functions: &'a [u8],
}

pub(super) struct Function<'a> {
    pub extent: Range<u64>,
    pub name: &'a [u8],
    /// Go's own traceback stops here.
    pub is_top_frame: bool,
    /// It changes RSP in ways that its frame's sizes do not tell.
    pub writes_sp: bool,
    sizes: &'a [u8],
}

impl<'a> FunctionTable<'a> {
    pub fn of(elf: &Elf<'a>) -> Option<Self> {
        let (address, table) = locate(elf)?;
        let word = |number: usize| u64_at(table, 8 * number);
        let part = |number| table.get(index(word(number)?)..);
        let text = word(3).filter(|&address| address != 0);
        Some(Self {
            count: index(word(1)?),
            flags_at: flags_at(table)?,
            text: text.or_else(|| text_start(elf, address, address.checked_add(word(4)?)?))?,
            names: part(4)?,
            sizes: part(7)?,
            functions: part(8)?,
        })
    }

    /// In order of address, up to the first that is damaged.
    pub fn functions(&self) -> impl Iterator<Item = Function<'a>> {
        (0..self.count).map_while(|number| self.function(number))
    }

    fn function(&self, number: usize) -> Option<Function<'a>> {
        let address = |number: usize| {
            let offset = u32_at(self.functions, 8 * number)?;
            self.text.checked_add(offset.into())
        };
        let position = u32_at(self.functions, 8 * number + 4)?;
        let function = self.functions.get(index(position)..)?;
        let name = self.names.get(index(u32_at(function, 4)?)..)?;
        let flags = *function.get(self.flags_at)?;
        Some(Function {
            extent: address(number)?..address(number + 1)?,
            name: until_nul(&name[..name.len().min(MAX_NAME)]),
            is_top_frame: flags & FLAG_TOP_FRAME != 0,
            writes_sp: flags & FLAG_WRITES_SP != 0,
            sizes: match u32_at(function, 16)? {
                0 => &[],
                at => self.sizes.get(index(at)..)?,
            },
        })
    }
}

impl Function<'_> {
    /// Each stretch of the code in turn, and the size that the frame has there.
    pub fn frame_sizes(&self) -> impl Iterator<Item = (Range<u64>, Option<u32>)> {
        let (mut bytes, mut start, mut size) = (self.sizes, self.extent.start, -1_i32);
        std::iter::from_fn(move || {
            // Go and postcard write the same variable-length and zigzag numbers.
            let (change, rest) = postcard::take_from_bytes::<i32>(bytes).ok()?;
            let (length, rest) = postcard::take_from_bytes::<u32>(rest).ok()?;
            let stretch = start..start.saturating_add(length.into());
            (bytes, start, size) = (rest, stretch.end, size.wrapping_add(change));
            (change != 0 && stretch.start < self.extent.end)
                .then_some((stretch, u32::try_from(size).ok()))
        })
    }
}

/// Where a function's flags are, if `table` starts with a header in a known layout.
fn flags_at(table: &[u8]) -> Option<usize> {
    match (u32_at(table, 0)?, u32_at(table, 4)?) {
        (MAGIC_1_18, AMD64) => Some(37),
        (MAGIC_1_20, AMD64) => Some(41),
        _ => None,
    }
}

/// The table's address, and the bytes from there on.
fn locate<'a>(elf: &Elf<'a>) -> Option<(u64, &'a [u8])> {
    let named = [".gopclntab", ".data.rel.ro.gopclntab"]
        .into_iter()
        .find_map(|name| elf.section_by_name(name));
    if let Some(section) = named {
        return Some((section.address(), section.data().ok()?));
    }
    // A C linker merges the second of these with its like.
    elf.section_by_name(".go.buildinfo")?;
    let merged = elf.section_by_name(".data.rel.ro")?;
    let bytes = merged.data().ok()?;
    let at = (0..bytes.len())
        .step_by(8)
        .find(|&at| flags_at(&bytes[at..]).is_some())?;
    Some((merged.address().checked_add(at as u64)?, &bytes[at..]))
}

/// Where Go's code starts, when the table leaves that to a relocation or to the runtime.
fn text_start(elf: &Elf, table: u64, names: u64) -> Option<u64> {
    match elf.symbol_by_name("runtime.text") {
        Some(symbol) => Some(symbol.address()),
        // Only an external linker puts C code first, and it always adds this section.
        None if elf.section_by_name(".eh_frame").is_none() => {
            Some(elf.section_by_name(".text")?.address())
        }
        None => text_in_module(elf, table, names),
    }
}

/// Reads the runtime's `moduledata`, which opens with the addresses of the table and of its names.
fn text_in_module(elf: &Elf, table: u64, names: u64) -> Option<u64> {
    const TEXT: usize = 22 * 8;
    [".go.module", ".noptrdata"].into_iter().find_map(|name| {
        let bytes = elf.section_by_name(name)?.data().ok()?;
        let at = (0..bytes.len())
            .step_by(8)
            .find(|&at| u64_at(bytes, at) == Some(table) && u64_at(bytes, at + 8) == Some(names))?;
        u64_at(bytes, at + TEXT)
    })
}
