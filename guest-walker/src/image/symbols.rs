//! The kernel's symbols, from its ELF symbol table or else from kallsyms.

use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Image;
use super::kallsyms::{self, RawSymbol};
use crate::Symbol;
use crate::flat::{self, DamagedTable, Flat};

const MAGIC: [u8; 4] = *b"vmpS";

/// The kernel's functions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelSymbols {
    /// Sorted by link address, with no overlaps.
    pub symbols: Vec<Symbol>,
}

impl KernelSymbols {
    pub fn to_bytes(&self) -> Vec<u8> {
        Flat::join(MAGIC, [&flat::encode(self)]).as_bytes().to_vec()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DamagedTable> {
        let flat = Flat::<1>::split(MAGIC, bytes.to_vec())?;
        postcard::from_bytes(flat.part(0)).map_err(|_| DamagedTable)
    }

    /// The function around `link_address`.
    pub fn find(&self, link_address: u64) -> Option<&Symbol> {
        let after = self
            .symbols
            .partition_point(|symbol| symbol.address <= link_address);
        let symbol = &self.symbols[after.checked_sub(1)?];
        (link_address - symbol.address < symbol.size).then_some(symbol)
    }
}

/// Every symbol, variables and labels included.
pub(super) struct SymbolTable {
    symbols: Vec<RawSymbol>,
    by_name: FxHashMap<String, u64>,
}

impl SymbolTable {
    pub fn read(image: &Image) -> Self {
        let from_elf = image
            .elf
            .iter()
            .flat_map(|elf| elf.symbols())
            .filter_map(|symbol| {
                let is_place = !matches!(symbol.kind(), SymbolKind::File | SymbolKind::Section);
                let name = symbol
                    .name()
                    .ok()
                    .filter(|name| is_place && (1..512).contains(&name.len()))?;
                let kind = if symbol.is_global() { b'T' } else { b't' };
                Some(RawSymbol {
                    address: symbol.address(),
                    kind,
                    name: name.to_owned(),
                })
            });
        let mut symbols: Vec<RawSymbol> = from_elf.collect();
        if symbols.is_empty()
            && let Some(rodata) = image.section(".rodata")
        {
            symbols =
                kallsyms::read(rodata.data, rodata.address, image.span.start).unwrap_or_default();
        }
        Self::new(symbols)
    }

    pub fn new(mut symbols: Vec<RawSymbol>) -> Self {
        // Of several with one name, the global one is the one meant.
        symbols.sort_by_key(|symbol| symbol.kind.is_ascii_uppercase());
        let by_name = symbols
            .iter()
            .map(|symbol| (symbol.name.clone(), symbol.address))
            .collect();
        symbols.sort_by_key(|symbol| (symbol.address, alias_rank(symbol)));
        Self { symbols, by_name }
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        self.by_name.get(name).copied()
    }

    pub fn add_variables(&mut self, variables: Vec<(&str, u64)>) {
        (self.by_name).extend(variables.into_iter().map(|(name, at)| (name.into(), at)));
    }

    /// One name for each address in `text`, reaching to the next symbol.
    pub fn functions(&self, text: &[Range<u64>]) -> KernelSymbols {
        let mut places: Vec<&RawSymbol> = self.symbols.iter().collect();
        places.dedup_by_key(|symbol| symbol.address);
        let ends = places
            .iter()
            .skip(1)
            .map(|next| next.address)
            .chain([u64::MAX]);
        let symbols = places.iter().zip(ends).filter_map(|(symbol, next)| {
            let section = text
                .iter()
                .find(|section| section.contains(&symbol.address))?;
            (!is_padding(&symbol.name)).then(|| Symbol {
                address: symbol.address,
                size: next.min(section.end) - symbol.address,
                name: symbol.name.clone(),
            })
        });
        KernelSymbols {
            symbols: symbols.collect(),
        }
    }
}

/// Whether the name is that of the padding before a function, or of a section's edge.
pub(crate) fn is_padding(name: &str) -> bool {
    name.starts_with("__pfx_")
        || name.starts_with("__cfi_")
        || name.ends_with("text_start")
        || name.ends_with("text_end")
        || matches!(
            name,
            "_text" | "_stext" | "_etext" | "_sinittext" | "_einittext"
        )
        || matches!(name, "__indirect_thunk_start" | "__indirect_thunk_end")
}

/// Orders the names of one address, the most telling first.
fn alias_rank(symbol: &RawSymbol) -> (bool, bool, bool, usize) {
    let name = &symbol.name;
    let underscores = name.len() - name.trim_start_matches('_').len();
    (
        // `__pi_` marks a second name, for position-independent code to call.
        is_padding(name) || name.starts_with("__pi_"),
        !name.starts_with("__x64_sys_"),
        !symbol.kind.is_ascii_uppercase(),
        underscores,
    )
}
