//! What a walk needs to know about a kernel, taken once from its ELF file or from memory.

mod btf;
mod calls;
mod dwarf_types;
mod elf;
pub(crate) mod hooks;
mod int3;
mod kallsyms;
pub(crate) mod landmarks;
pub(crate) mod layout;
mod missing;
pub(crate) mod object_layout;
pub(crate) mod orc;
pub(crate) mod process_layout;
mod rdpmc;
pub(crate) mod roles;
mod running;
pub(crate) mod symbols;
mod types;
mod variables;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::flat::{self, DamagedTable, Flat};
use crate::{Frame, ModuleId};
use btf::Btf;
pub use btf::module_member_offsets;
pub use elf::ImageError;
pub(crate) use elf::KERNEL_MAP;
use elf::{Image, relative};
use hooks::HookFacts;
pub use int3::Int3Handler;
use landmarks::Landmarks;
use layout::Layouts;
pub use missing::Missing;
pub(crate) use orc::Unwinder;
use orc::{OrcEntry, OrcFormat};
pub use rdpmc::RdpmcUnknown;
use roles::{Role, Roles};
pub use running::RunningKernel;
pub use symbols::KernelSymbols;
use symbols::SymbolTable;
pub use types::KernelTypes;
use variables::Variables;

/// The small part of the tables. All addresses are link addresses.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Facts {
    /// From the start of the text to the end of the last section.
    pub image: Range<u64>,
    /// The executable sections.
    pub text: Vec<Range<u64>>,
    /// Constant bytes by which the image is recognised in memory, and their address.
    pub anchor: (u64, [u8; 32]),
    /// A variable. Page-table isolation hides it from user page tables.
    pub data: u64,
    pub unwinder: Unwinder,
    pub landmarks: Landmarks,
    pub layouts: Layouts,
    pub hooks: HookFacts,
    roles: Roles,
    missing: Vec<Missing>,
    rdpmc_sites: Result<Vec<u64>, RdpmcUnknown>,
    int3_handler: Option<Int3Handler>,
    random_key_uses: Vec<u64>,
}

/// Every random byte comes of such a call, since Linux 5.18 and its backports.
const RANDOM_KEY_USE: [&str; 2] = ["crng_make_state", "crng_fast_key_erasure"];

const MAGIC: [u8; 4] = *b"vmpK";
const FACTS: usize = 0;
const ORC_STARTS: usize = 1;
const ORC_ENTRIES: usize = 2;
const FUNCTION_BOUNDS: usize = 3;
const COMPILED_FUNCTIONS: usize = 4;

/// One kernel's unwind entries, structure layouts and notable addresses.
#[derive(Clone)]
pub struct KernelTables {
    pub(crate) facts: Facts,
    flat: Flat<5>,
}

impl KernelTables {
    /// Reads an uncompressed kernel, with or without a symbol table.
    ///
    /// A kernel that lacks something still gives tables: see [`missing`](Self::missing).
    pub fn build(elf: &[u8]) -> Result<(Self, KernelSymbols), ImageError> {
        Self::build_with_types(elf, None)
    }

    /// The same, with `types` for a kernel that has no BTF. Without either, its DWARF serves.
    pub fn build_with_types(
        elf: &[u8],
        types: Option<&KernelTypes>,
    ) -> Result<(Self, KernelSymbols), ImageError> {
        let image = Image::parse(elf)?;
        let own =
            (types.is_none() && image.section(".BTF").is_none()).then(|| KernelTypes::read(elf));
        let own = own.flatten();
        Self::of_image(&image, SymbolTable::read(&image), types.or(own.as_ref()))
    }

    fn of_image(
        image: &Image,
        mut table: SymbolTable,
        types: Option<&KernelTypes>,
    ) -> Result<(Self, KernelSymbols), ImageError> {
        let mut missing = Vec::new();
        let symbols = table.functions(&image.text());
        let own_btf = (image.section(".BTF")).and_then(|section| Btf::parse(section.data));
        let is_given = own_btf.is_none();
        let mut btf = own_btf.or_else(|| Btf::parse(types?.as_bytes()));
        let has_variables = table.address("init_task").is_some();
        if let Some(types) = btf.as_ref().filter(|_| !symbols.symbols.is_empty()) {
            let variables = Variables {
                image,
                table: &table,
                functions: &symbols,
                btf: types,
            };
            if is_given && variables.init_task().is_none() {
                missing.push(Missing::FittingTypes);
                btf = None;
            } else if !has_variables {
                table.add_variables(variables.find());
            }
        }
        let landmarks = Landmarks::find(image, &table, &symbols);
        if symbols.symbols.is_empty() {
            missing.push(Missing::Symbols);
        } else if btf.is_some() && landmarks.init_task.is_none() {
            missing.push(Missing::DataSymbols);
        }

        let layouts = match &btf {
            Some(btf) => Layouts::read(btf, &landmarks, &mut missing),
            None => {
                if !missing.contains(&Missing::FittingTypes) {
                    missing.push(Missing::Btf);
                }
                Layouts::default()
            }
        };
        let (unwinder, entries) = orc::read(image, &symbols).unwrap_or_else(|lack| {
            missing.push(lack);
            (Unwinder::None, Vec::new())
        });

        let facts = Facts {
            image: image.span.clone(),
            text: image.text(),
            anchor: image.anchor().ok_or(ImageError::NotAKernel)?,
            data: image.variable().ok_or(ImageError::NotAKernel)?,
            unwinder,
            landmarks,
            layouts,
            hooks: HookFacts::find(image, &table, btf.as_ref()),
            roles: Roles::find(&symbols),
            missing,
            rdpmc_sites: rdpmc::find(image, &symbols),
            int3_handler: int3::find(image, &table, &symbols),
            random_key_uses: calls::find(image, &table, &symbols, RANDOM_KEY_USE)
                .unwrap_or_default(),
        };
        let mut bounds: Vec<u32> = (symbols.symbols.iter())
            .flat_map(|symbol| [symbol.address, symbol.address + symbol.size])
            .filter_map(|address| relative(&facts.image, address))
            .collect();
        bounds.dedup();
        let compiled = hooks::compiled_functions(image, &table, &symbols, btf.as_ref());
        let flat = Flat::join(
            MAGIC,
            [
                &flat::encode(&facts),
                &flat::pack_u32s(entries.iter().map(|entry| entry.0)),
                &entries
                    .iter()
                    .flat_map(|entry| entry.1)
                    .collect::<Vec<u8>>(),
                &flat::pack_u32s(bounds),
                &flat::pack_u32s(compiled),
            ],
        );
        Ok((Self { facts, flat }, symbols))
    }

    /// The tables as [`from_bytes`](Self::from_bytes) takes them.
    pub fn as_bytes(&self) -> &[u8] {
        self.flat.as_bytes()
    }

    /// Takes stored tables, without copying or parsing their large arrays.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, DamagedTable> {
        let flat = Flat::split(MAGIC, bytes)?;
        let facts = postcard::from_bytes(flat.part(FACTS)).map_err(|_| DamagedTable)?;
        Ok(Self { facts, flat })
    }

    /// What this kernel lacks. Empty if everything works.
    pub fn missing(&self) -> &[Missing] {
        &self.facts.missing
    }

    /// The link address of every RDPMC instruction, or why they cannot all be found for sure.
    pub fn every_rdpmc(&self) -> Result<&[u64], &RdpmcUnknown> {
        self.facts.rdpmc_sites.as_deref()
    }

    /// [`every_rdpmc`](Self::every_rdpmc), with its error as text.
    pub fn rdpmc_sites(&self) -> Result<&[u64], &str> {
        self.every_rdpmc().map_err(RdpmcUnknown::as_str)
    }

    pub fn int3_handler(&self) -> Option<Int3Handler> {
        self.facts.int3_handler
    }

    /// The link address of each call by which the random generator turns a key into bytes.
    pub fn random_key_uses(&self) -> &[u64] {
        &self.facts.random_key_uses
    }

    pub(crate) fn is_text(&self, link_address: u64) -> bool {
        self.facts
            .text
            .iter()
            .any(|section| section.contains(&link_address))
    }

    pub(crate) fn role_of(&self, frame: &Frame) -> Option<Role> {
        (frame.module == ModuleId::KERNEL).then_some(())?;
        (self.facts.roles).at(frame.offset.wrapping_sub(frame.is_return_address.into()))
    }

    /// Whether a function that was written in C starts at `link_address`.
    pub(crate) fn is_compiled_function(&self, link_address: u64) -> bool {
        relative(&self.facts.image, link_address).is_some_and(|key| {
            let position = self.flat.floor(COMPILED_FUNCTIONS, key);
            position.and_then(|it| self.flat.u32(COMPILED_FUNCTIONS, it)) == Some(key)
        })
    }

    pub(crate) fn orc_entry(&self, link_address: u64, format: OrcFormat) -> Option<OrcEntry> {
        let position = self
            .flat
            .floor(ORC_STARTS, relative(&self.facts.image, link_address)?)?;
        Some(format.decode(*self.flat.part(ORC_ENTRIES).as_chunks().0.get(position)?))
    }

    /// The extent of the function around `link_address`.
    pub(crate) fn function(&self, link_address: u64) -> Option<Range<u64>> {
        let key = relative(&self.facts.image, link_address)?;
        let position = self.flat.floor(FUNCTION_BOUNDS, key)?;
        let bound = |position| {
            let offset = self.flat.u32(FUNCTION_BOUNDS, position)?;
            self.facts.image.start.checked_add(offset.into())
        };
        Some(bound(position)?..bound(position + 1)?)
    }
}
