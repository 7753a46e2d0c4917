//! What a runtime's ELF file says of itself.

use object::elf::{PF_X, PT_LOAD};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian as Le, Object, ObjectSymbol};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

const MAX_SEGMENTS: usize = 64;

/// Addresses are link addresses.
pub(crate) struct Elf<'a> {
    pub file: ElfFile64<'a, Le>,
    symbols: FxHashMap<&'a [u8], Symbol>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Symbol {
    pub address: u64,
    pub size: u64,
}

/// Where some of a file's code is meant to be loaded.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct CodeSegment {
    pub file_offset: u64,
    pub size: u64,
    pub address: u64,
}

impl<'a> Elf<'a> {
    /// `None` unless the file defines one of `signs` or has `section`, which spares all other files an index
    /// of their symbols.
    pub fn parse_if_it_has(bytes: &'a [u8], signs: &[&str], section: &str) -> Option<Self> {
        let file = ElfFile64::<Le>::parse(bytes).ok()?;
        let defined = || {
            (file.dynamic_symbols().chain(file.symbols()))
                .filter(|symbol| !symbol.is_undefined())
                .filter_map(|symbol| {
                    let (address, size) = (symbol.address(), symbol.size());
                    Some((symbol.name_bytes().ok()?, Symbol { address, size }))
                })
        };
        if file.section_by_name(section).is_none() {
            defined().find(|(name, _)| signs.iter().any(|sign| sign.as_bytes() == *name))?;
        }
        let symbols = defined().collect();
        Some(Self { file, symbols })
    }

    /// One that the file defines, exported or not.
    pub fn symbol(&self, name: &str) -> Option<Symbol> {
        self.symbols.get(name.as_bytes()).copied()
    }

    pub fn symbols(&self) -> impl Iterator<Item = (&'a [u8], Symbol)> {
        self.symbols.iter().map(|(&name, &symbol)| (name, symbol))
    }

    fn loaded(&self) -> impl Iterator<Item = &'a object::elf::ProgramHeader64<Le>> + use<'a> {
        (self.file.elf_program_headers().iter())
            .filter(|header| header.p_type(Le) == PT_LOAD)
            .take(MAX_SEGMENTS)
    }

    /// What the file holds from `address` to the end of its segment, before any relocation.
    pub fn bytes(&self, address: u64) -> Option<&'a [u8]> {
        self.loaded().find_map(|header| {
            let within = usize::try_from(address.checked_sub(header.p_vaddr(Le))?).ok()?;
            let rest = header.data(Le, self.file.data()).ok()?.get(within..)?;
            (!rest.is_empty()).then_some(rest)
        })
    }

    /// The first value of a variable, which is zeros if it takes no room in the file.
    pub fn variable<const N: usize>(&self, name: &str) -> Option<[u8; N]> {
        match self.bytes(self.symbol(name)?.address) {
            Some(bytes) => bytes.first_chunk().copied(),
            None => Some([0; N]),
        }
    }

    pub fn c_string(&self, address: u64) -> Option<&'a str> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.bytes(address)?).ok()?;
        text.to_str().ok()
    }

    pub fn code_segments(&self) -> Vec<CodeSegment> {
        (self.loaded())
            .filter(|header| header.p_flags(Le).contains(PF_X))
            .map(|header| CodeSegment {
                file_offset: header.p_offset(Le),
                size: header.p_filesz(Le),
                address: header.p_vaddr(Le),
            })
            .collect()
    }
}
