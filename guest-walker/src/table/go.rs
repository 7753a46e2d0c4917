//! Turns Go's function table into rows.
//!
//! Unlike Go's `.debug_frame`, this table survives stripping, and marks the functions that
//! change stacks. The layouts of Go 1.18 and of 1.20 onwards are read.

use object::{Object, ObjectSection, ObjectSymbol};

use super::program::{Code, Elf};
use super::rows::Rows;
use super::rule::{Rule, Standard};
use crate::flat::{u32_at, u64_at, until_nul};
use crate::memory::index;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;

const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;

/// Gives `None` if the file has no Go function table in a known layout.
pub(super) fn add_rows(elf: &Elf, code: &Code, rows: &mut Rows) -> Option<()> {
    let section = [".gopclntab", ".data.rel.ro.gopclntab"]
        .into_iter()
        .find_map(|name| elf.section_by_name(name))?;
    let table = section.data().ok()?;
    let flags_at = match u32_at(table, 0)? {
        MAGIC_1_18 => 37,
        MAGIC_1_20 => 41,
        _ => return None,
    };
    let word = |number: usize| u64_at(table, 8 * number);
    let part = |number| table.get(index(word(number)?)..);
    let (names, sizes, functions) = (part(4)?, part(7)?, part(8)?);
    let text = word(3)
        .filter(|&address| address != 0)
        .or_else(|| text_start(elf))?;

    // Many functions share one list of sizes, so the table's length does not bound the work.
    let mut budget = 1 << 26;
    for number in 0..index(word(1)?) {
        let address = |number: usize| text.checked_add(u32_at(functions, 8 * number)?.into());
        let extent = address(number)?..address(number + 1)?;
        let function = functions.get(index(u32_at(functions, 8 * number + 4)?)..)?;
        let name = names.get(index(u32_at(function, 4)?)..)?;
        let name = until_nul(&name[..name.len().min(32)]);
        let flags = *function.get(flags_at)?;
        let mut steps = match u32_at(function, 16)? {
            0 => continue,
            at => sizes.get(index(at)..)?,
        };
        let entry = code.file_offset(extent.start).filter(|_| !rows.is_full())?;

        rows.begin(extent.clone());
        let (mut address, mut size) = (extent.start, -1);
        while let Some((change, length)) = next_step(&mut steps).filter(|_| address < extent.end) {
            budget = u32::checked_sub(budget, 1)?;
            size = i32::wrapping_add(size, change);
            let known = u32::try_from(size).ok();
            rows.push(
                address,
                known.map_or(Rule::Unknown, |size| rule(name, flags, entry, size)),
            );
            address = address.saturating_add(length.into());
        }
        rows.push(address, Rule::Unknown);
    }
    Some(())
}

/// Where Go's code starts, when the table leaves that to a relocation or to the runtime.
fn text_start(elf: &Elf) -> Option<u64> {
    match elf.symbol_by_name("runtime.text") {
        Some(symbol) => Some(symbol.address()),
        // Only an external linker puts C code first, and it always adds this section.
        None if elf.section_by_name(".eh_frame").is_none() => {
            Some(elf.section_by_name(".text")?.address())
        }
        None => None,
    }
}

fn rule(name: &[u8], flags: u8, entry: u32, size: u32) -> Rule {
    // These leave their goroutine, which may already be running on another thread.
    let starts_afresh = matches!(name, b"runtime.mcall" | b"runtime.morestack");
    if flags & FLAG_TOP_FRAME != 0 || starts_afresh {
        Rule::Outermost
    } else if flags & FLAG_WRITES_SP == 0 {
        Rule::Go {
            size,
            preempts: name == b"runtime.asyncPreempt",
        }
    } else if size == 0 {
        Rule::GoSwitch { entry }
    } else {
        Rule::Inferred(Standard::BY_FRAME_POINTER)
    }
}

/// The next change in the frame's size, and the length of the code for which it then holds.
fn next_step(bytes: &mut &[u8]) -> Option<(i32, u32)> {
    // Go and postcard write the same variable-length and zigzag numbers.
    let (change, rest) = postcard::take_from_bytes::<i32>(bytes).ok()?;
    let (length, rest) = postcard::take_from_bytes::<u32>(rest).ok()?;
    *bytes = rest;
    (change != 0).then_some((change, length))
}
