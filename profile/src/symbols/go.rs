//! The function table that a Go program keeps for its own tracebacks, even when stripped.

use super::elf::Elf;
use super::table::SymbolTable;

/// The layouts of Go 1.18 and of 1.20 on, which agree in all that is read here.
const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
/// Where the header's fields start. Each is as wide as a pointer.
const FIELDS: usize = 8;
const FUNCTION_COUNT: usize = 0;
const TEXT_START: usize = 2;
const NAMES_OFFSET: usize = 3;
const FUNCTIONS_OFFSET: usize = 7;
const MAX_NAME: usize = 1024;

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub(super) fn functions(elf: &Elf) -> Option<SymbolTable> {
    let table = elf
        .section(".gopclntab")
        .or_else(|| elf.section(".data.rel.ro.gopclntab"))?;
    u32_at(&table, 0).filter(|magic| MAGICS.contains(magic))?;
    let field = |number: usize| match elf.is_64_bit {
        true => Some(u64::from_le_bytes(
            *table.get(FIELDS + 8 * number..)?.first_chunk()?,
        )),
        false => u32_at(&table, FIELDS + 4 * number).map(u64::from),
    };
    let part = |at| table.get(usize::try_from(field(at)?).ok()?..);
    let (names, functions) = (part(NAMES_OFFSET)?, part(FUNCTIONS_OFFSET)?);
    // A position-independent program leaves this for the loader to fill in.
    let text = field(TEXT_START)
        .filter(|&start| start != 0)
        .or_else(|| elf.section_address(".text"))?;

    // Each entry is a function's start and where its details are; the next start is its end.
    let function = |index: usize| {
        let [start, details, end] = [0, 4, 8].map(|field| u32_at(functions, index * 8 + field));
        let name = names.get(u32_at(functions, details? as usize + 4)? as usize..)?;
        let name = name[..name.len().min(MAX_NAME)]
            .split(|&byte| byte == 0)
            .next()?;
        let size = end?.checked_sub(start?)?;
        Some((text.checked_add(start?.into())?, size.into(), name))
    };
    Some(
        (0..usize::try_from(field(FUNCTION_COUNT)?).ok()?)
            .map_while(function)
            .collect(),
    )
}
