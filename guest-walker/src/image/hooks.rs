//! Where a kernel has room for detours, and which of its code they must keep away from.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::btf::Btf;
use super::symbols::SymbolTable;
use super::{Image, KernelSymbols, relative};
use crate::PAGE_SIZE;
use crate::memory::index;

/// The detours' code, and then a byte for each of the watch table's places.
pub(crate) const CODE_BYTES: u64 = 16 << 10;
pub(crate) const WATCH_BYTES: u64 = 1 << 16;
pub(crate) const COUNTDOWNS: u8 = 16;

/// Link addresses.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HookFacts {
    /// Whole pages of the padding by which the linker aligns the entry code.
    pub padding: Option<u64>,
    /// A per-CPU variable's padding, with room for the countdowns.
    pub countdowns: Option<u64>,
    pub system_state: Option<u64>,
    /// Code that may run while GS is not the kernel's.
    pub uninstrumented: Range<u64>,
    /// Tables of the instructions that the kernel rewrites, or knows by their address. Each has
    /// the size of its entries, which start with a relative address.
    pub known_sites: Vec<(Range<u64>, u8)>,
}

impl HookFacts {
    pub(super) fn find(image: &Image, table: &SymbolTable, btf: Option<&Btf>) -> Self {
        let between = |start, end| Some(table.address(start)?..table.address(end)?);
        let known_sites = [
            ("__start___jump_table", "__stop___jump_table", 16),
            ("__start_static_call_sites", "__stop_static_call_sites", 8),
            ("__start___ex_table", "__stop___ex_table", 12),
        ];
        Self {
            // The tables of places to keep away from are known only from a full list of symbols.
            padding: padding(image).filter(|_| table.address("system_state").is_some()),
            countdowns: (table.address("cpu_tss_rw"))
                .zip(btf.and_then(unused_end_of_tss))
                .map(|(tss, offset)| tss.wrapping_add(offset.into())),
            system_state: table.address("system_state"),
            uninstrumented: between("__noinstr_text_start", "__noinstr_text_end")
                .unwrap_or_default(),
            known_sites: (known_sites.into_iter())
                .filter_map(|(start, end, size)| Some((between(start, end)?, size)))
                .collect(),
        }
    }
}

fn padding(image: &Image) -> Option<u64> {
    let needed = index(CODE_BYTES + WATCH_BYTES) / PAGE_SIZE;
    let text = image.section(".text")?;
    let is_filler = |page: &[u8; PAGE_SIZE]| [0xcc, 0x90].iter().any(|&it| *page == [it; _]);
    let pages = text.data.as_chunks().0;
    let first = (pages.windows(needed)).rposition(|pages| pages.iter().all(is_filler))?;
    Some(text.address + (first * PAGE_SIZE) as u64)
}

/// The structure is aligned to a page, and its last member ends far short of one.
fn unused_end_of_tss(btf: &Btf) -> Option<u32> {
    let start = btf
        .structure_size("tss_struct")?
        .checked_sub(8 * u32::from(COUNTDOWNS))?;
    (btf.end_of_members("tss_struct")? <= start).then_some(start)
}

/// Where the functions start that are known to be written in C, from the start of the image.
pub(super) fn compiled_functions(
    image: &Image,
    table: &SymbolTable,
    symbols: &KernelSymbols,
    btf: Option<&Btf>,
) -> Vec<u32> {
    let ftrace_sites = (table
        .address("__start_mcount_loc")
        .zip(table.address("__stop_mcount_loc")))
    .and_then(|(start, end)| image.bytes(start..end));
    let traceable = (ftrace_sites.unwrap_or_default().as_chunks().0.iter())
        .map(|site| u64::from_le_bytes(*site))
        // A weak function that was overridden keeps its site, and has no symbol.
        .filter_map(|site| symbols.find(site).filter(|it| site - it.address <= 4));
    let typed = symbols.symbols.iter().filter(|symbol| {
        // A compiler's copy has its original's entry in BTF. A cold part is no function.
        let (original, suffix) = symbol.name.split_once('.').unwrap_or((&symbol.name, ""));
        !suffix.contains("cold") && btf.is_some_and(|btf| btf.has_signature(original))
    });
    let starts = (traceable.chain(typed)).filter_map(|it| relative(&image.span, it.address));
    starts.collect::<BTreeSet<_>>().into_iter().collect()
}
