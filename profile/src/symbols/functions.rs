//! Where an ELF file's functions are: symbol tables, PLT stubs and unwind tables.

use std::ops::Range;
use std::sync::Arc;

use demangle::demangle;
use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::elf::{self, Rela64, Sym32, Sym64};
use object::read::elf::Sym;
use object::{LittleEndian, Pod, U64};
use rustc_hash::FxHashMap;

use super::elf::Elf;
use super::table::SymbolTable;
use crate::format::MAX_TEXT;

/// Symbols may share a name's bytes, so a small crafted table could otherwise fill memory.
const MAX_NAME_BYTES: usize = 1 << 30;

#[derive(Default)]
pub(super) struct Functions {
    symbols: SymbolTable,
    /// PLT stubs and Go's functions, whose names need no demangling.
    plain: [SymbolTable; 2],
    /// The extents that `.eh_frame` describes, which survive stripping.
    unwound: SymbolTable,
}

impl Functions {
    pub fn read(elf: &Elf, debug: Option<&Elf>) -> Self {
        let unwound = unwind_extents(elf).unwrap_or_default();
        let full = debug.into_iter().chain([elf]).find(|it| it.has(".symtab"));
        let mini = full.is_none().then(|| elf.mini_debug_info()).flatten();
        let full = full.or(mini.as_ref()).unwrap_or(elf);
        let dynamic = RawSymbols::read(elf, ".dynsym", ".dynstr");
        let all = RawSymbols::read(full, ".symtab", ".strtab");

        let mut found: Vec<_> = dynamic.functions().chain(all.functions()).collect();
        found.sort_by_key(|&(symbol, name)| alias_rank(symbol, name));
        let by_neighbour = sizes_by_neighbour(&all, elf.entry);
        let symbols = found.into_iter().filter_map(|(symbol, name)| {
            let start = symbol.st_value(LittleEndian);
            let size = match symbol.st_size(LittleEndian) {
                // Assembly often leaves the size out; the unwind table may know it.
                0 => (unwound.find(start))
                    .filter(|(range, _)| range.start == start)
                    .map(|(range, _)| range.end - start)
                    .or_else(|| by_neighbour.get(&start).copied())?,
                size => size,
            };
            Some((start, size, name))
        });
        let symbols = symbols.collect();
        Self {
            symbols,
            plain: [
                plt_stubs(elf, &dynamic),
                super::go::functions(elf).unwrap_or_default(),
            ],
            unwound,
        }
    }

    /// The extent around `address`, and its name if it has one.
    pub fn find(&self, address: u64) -> Option<(Range<u64>, Option<String>)> {
        if let Some((range, name)) = self.symbols.find(address) {
            Some((range, Some(demangle(name))))
        } else if let Some((range, name)) = self.plain.iter().find_map(|table| table.find(address))
        {
            Some((range, Some(String::from_utf8_lossy(name).into_owned())))
        } else {
            Some((self.unwound.find(address)?.0, None))
        }
    }

    pub fn memory(&self) -> usize {
        self.plain
            .iter()
            .chain([&self.symbols, &self.unwound])
            .map(SymbolTable::memory)
            .sum()
    }
}

/// The variables of a program and of its debug file.
pub(super) fn variables(files: &[Elf]) -> SymbolTable {
    let tables: Vec<_> = (files.iter())
        .flat_map(|it| [(it, ".symtab", ".strtab"), (it, ".dynsym", ".dynstr")])
        .map(|(elf, table, strings)| RawSymbols::read(elf, table, strings))
        .collect();
    (tables.iter().flat_map(|it| it.of_types(&[elf::STT_OBJECT])))
        .map(|(it, name)| (it.st_value(LittleEndian), it.st_size(LittleEndian), name))
        .collect()
}

/// Assembly such as musl's has neither sizes nor unwind tables. A full symbol table lists every
/// function, so there a short one can be taken to end at the next.
fn sizes_by_neighbour(all: &RawSymbols, entry: u64) -> FxHashMap<u64, u64> {
    const MAX_BYTES: u64 = 512;
    let start = |symbol: &Sym64<LittleEndian>| symbol.st_value(LittleEndian);
    let size = |symbol: &Sym64<LittleEndian>| symbol.st_size(LittleEndian);
    let mut functions: Vec<_> = all
        .functions()
        .map(|(symbol, _)| symbol)
        .filter(|symbol| {
            size(symbol) > 0 || symbol.st_type() == elf::STT_FUNC || start(symbol) == entry
        })
        .collect();
    functions.sort_unstable_by_key(|symbol| (start(symbol), size(symbol)));
    functions
        .windows(2)
        .filter(|pair| size(pair[0]) == 0 && pair[0].st_shndx == pair[1].st_shndx)
        .map(|pair| (start(pair[0]), start(pair[1]) - start(pair[0])))
        .filter(|(_, size)| (1..=MAX_BYTES).contains(size))
        .collect()
}

/// Of names for one address, the lowest rank is the one that a caller would write:
/// `read`, not `__libc_read`.
fn alias_rank(symbol: &Sym64<LittleEndian>, name: &[u8]) -> impl Ord + use<> {
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    let old_version = name.iter().filter(|&&byte| byte == b'@').count() == 1;
    let local = symbol.st_bind() == elf::STB_LOCAL;
    let weak = symbol.st_bind() == elf::STB_WEAK;
    (
        symbol.st_size(LittleEndian) == 0,
        local,
        underscores,
        old_version,
        weak,
        name.len(),
    )
}

fn entries<T: Pod>(section: &[u8]) -> &[T] {
    object::pod::slice_from_all_bytes(section).unwrap_or_default()
}

/// A 32-bit symbol table as a 64-bit one.
fn widened(table: &[u8]) -> Arc<[u8]> {
    let wide = |number: u32| U64::new(LittleEndian, number.into());
    let widen = |symbol: &Sym32<LittleEndian>| Sym64 {
        st_name: symbol.st_name,
        st_info: symbol.st_info,
        st_other: symbol.st_other,
        st_shndx: symbol.st_shndx,
        st_value: wide(symbol.st_value(LittleEndian)),
        st_size: wide(symbol.st_size(LittleEndian)),
    };
    let symbols: Vec<_> = entries(table).iter().map(widen).collect();
    object::pod::bytes_of_slice(&symbols).into()
}

struct RawSymbols {
    table: Arc<[u8]>,
    strings: Arc<[u8]>,
}

impl RawSymbols {
    fn read(elf: &Elf, table: &str, strings: &str) -> Self {
        let table = elf.section(table).unwrap_or_default();
        Self {
            table: if elf.is_64_bit {
                table
            } else {
                widened(&table)
            },
            strings: elf.section(strings).unwrap_or_default(),
        }
    }

    fn name(&self, symbol: &Sym64<LittleEndian>) -> &[u8] {
        let rest = self
            .strings
            .get(symbol.st_name(LittleEndian) as usize..)
            .unwrap_or_default();
        let rest = &rest[..rest.len().min(MAX_TEXT)];
        std::ffi::CStr::from_bytes_until_nul(rest).map_or(rest, std::ffi::CStr::to_bytes)
    }

    fn functions(&self) -> impl Iterator<Item = (&Sym64<LittleEndian>, &[u8])> {
        self.of_types(&[elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_NOTYPE])
    }

    fn of_types(
        &self,
        types: &[elf::SymbolType],
    ) -> impl Iterator<Item = (&Sym64<LittleEndian>, &[u8])> {
        let mut name_bytes = 0;
        entries::<Sym64<LittleEndian>>(&self.table)
            .iter()
            .filter(|symbol| {
                types.contains(&symbol.st_type()) && !symbol.is_undefined(LittleEndian)
            })
            .map(|symbol| (symbol, self.name(symbol)))
            .filter(|(_, name)| !name.is_empty())
            .take_while(move |(_, name)| {
                name_bytes += name.len();
                name_bytes <= MAX_NAME_BYTES
            })
    }
}

fn unwind_extents(elf: &Elf) -> Option<SymbolTable> {
    let bytes = elf.section(".eh_frame")?;
    let mut section = EhFrame::new(&bytes, gimli::LittleEndian);
    section.set_address_size(if elf.is_64_bit { 8 } else { 4 });
    let bases = BaseAddresses::default().set_eh_frame(elf.section_address(".eh_frame")?);
    let mut entries = section.entries(&bases);
    let extents = std::iter::from_fn(|| entries.next().ok().flatten()).filter_map(|entry| {
        let CieOrFde::Fde(partial) = entry else {
            return None;
        };
        let entry = partial.parse(EhFrame::cie_from_offset).ok()?;
        Some((entry.initial_address(), entry.len(), ""))
    });
    Some(extents.collect())
}

/// Names each stub after the symbol whose slot it jumps through.
fn plt_stubs(elf: &Elf, dynamic: &RawSymbols) -> SymbolTable {
    const MAX_STUBS: usize = 1 << 16;
    let symbols = entries::<Sym64<LittleEndian>>(&dynamic.table);
    let mut slots = FxHashMap::default();
    for section in [".rela.plt", ".rela.dyn"]
        .into_iter()
        .filter_map(|name| elf.section(name))
    {
        for relocation in entries::<Rela64<LittleEndian>>(&section) {
            let index = relocation.r_sym(LittleEndian, false) as usize;
            if let Some(symbol) = symbols.get(index).filter(|_| index != 0) {
                slots.insert(relocation.r_offset.get(LittleEndian), symbol);
            }
        }
    }
    let mut stubs = Vec::new();
    for name in [".plt", ".plt.sec", ".plt.got"] {
        let Some((code, address)) = elf.section(name).zip(elf.section_address(name)) else {
            continue;
        };
        let mut landing_pad = None;
        for instruction in Decoder::with_ip(64, &code, address, DecoderOptions::NONE) {
            let start = landing_pad.take().unwrap_or(instruction.ip());
            if instruction.mnemonic() == Mnemonic::Endbr64 {
                landing_pad = Some(instruction.ip());
            } else if instruction.mnemonic() == Mnemonic::Jmp
                && instruction.is_ip_rel_memory_operand()
                && stubs.len() < MAX_STUBS
                && let Some(symbol) = slots.get(&instruction.ip_rel_memory_address())
            {
                let name = format!("{}@plt", demangle(dynamic.name(symbol)));
                stubs.push((start, instruction.next_ip().wrapping_sub(start), name));
            }
        }
    }
    stubs.into_iter().collect()
}
