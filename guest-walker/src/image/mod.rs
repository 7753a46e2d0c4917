//! What a walk needs to know about a kernel, taken once from its ELF file.

mod btf;
mod int3;
mod kallsyms;
pub(crate) mod landmarks;
pub(crate) mod layout;
pub(crate) mod orc;
mod rdpmc;
pub(crate) mod symbols;

use std::fmt;
use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{Architecture, LittleEndian, Object, ObjectSection, SectionKind};
use serde::{Deserialize, Serialize};

use crate::flat::{self, DamagedTable, Flat};
use crate::memory::index;
use btf::Btf;
pub use btf::module_member_offsets;
pub use int3::Int3Handler;
use landmarks::Landmarks;
use layout::Layouts;
use orc::{OrcEntry, OrcFormat};
pub use symbols::KernelSymbols;
use symbols::SymbolTable;

/// Where x86-64 kernels are linked and, give or take KASLR, run: `__START_KERNEL_map`.
pub(crate) const KERNEL_MAP: u64 = 0xffff_ffff_8000_0000;

/// Why a file gives no tables at all.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("the kernel is not a valid 64-bit ELF file")]
    Elf(#[from] object::Error),
    #[error("the ELF file is not an x86-64 Linux kernel")]
    NotAKernel,
}

/// Something that a kernel lacks. It displays as the cause and what is lost by it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Missing {
    /// Neither a symbol table nor kallsyms in a known layout.
    Symbols,
    /// Functions have symbols, but variables do not.
    DataSymbols,
    Btf,
    /// A structure lacks this member.
    Member(String),
    /// Neither ORC nor frame pointers.
    Unwinder,
    /// ORC in the layout that this describes.
    OrcLayout(String),
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const TASKS: &str = "process names, user stacks and module names are lost";
        const LEAF: &str = "kernel stacks hold one frame";
        match self {
            Self::Symbols => write!(
                f,
                "the kernel has no kallsyms in a known layout (CONFIG_KALLSYMS): kernel function names, {TASKS}"
            ),
            Self::DataSymbols => write!(f, "the kernel lacks CONFIG_KALLSYMS_ALL: {TASKS}"),
            Self::Btf => write!(
                f,
                "the kernel has no readable BTF (CONFIG_DEBUG_INFO_BTF): {TASKS}"
            ),
            Self::Member(name) => write!(
                f,
                "the kernel's structures have an unknown layout, without {name}: what is read through them is lost"
            ),
            Self::Unwinder => write!(
                f,
                "the kernel has neither CONFIG_UNWINDER_ORC nor CONFIG_UNWINDER_FRAME_POINTER: {LEAF}"
            ),
            Self::OrcLayout(which) => {
                write!(
                    f,
                    "the kernel's ORC tables have an unknown layout ({which}): {LEAF}"
                )
            }
        }
    }
}

/// How kernel stacks are unwound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Unwinder {
    Orc(OrcFormat),
    FramePointer,
    None,
}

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
    missing: Vec<Missing>,
    rdpmc_sites: Result<Vec<u64>, String>,
    int3_handler: Option<Int3Handler>,
}

const MAGIC: [u8; 4] = *b"vmpK";
const FACTS: usize = 0;
const ORC_STARTS: usize = 1;
const ORC_ENTRIES: usize = 2;
const FUNCTION_BOUNDS: usize = 3;

/// One kernel's unwind entries, structure layouts and notable addresses.
#[derive(Clone)]
pub struct KernelTables {
    pub(crate) facts: Facts,
    flat: Flat<4>,
}

impl KernelTables {
    /// Reads an uncompressed kernel, with or without a symbol table.
    ///
    /// A kernel that lacks something still gives tables: see [`missing`](Self::missing).
    pub fn build(elf: &[u8]) -> Result<(Self, KernelSymbols), ImageError> {
        let image = Image::parse(elf)?;
        let mut missing = Vec::new();
        let table = SymbolTable::read(&image);
        let symbols = table.functions(&image.text());
        let landmarks = Landmarks::find(&image, &table, &symbols);
        if symbols.symbols.is_empty() {
            missing.push(Missing::Symbols);
        } else if landmarks.init_task.is_none() {
            missing.push(Missing::DataSymbols);
        }

        let layouts = match image
            .section(".BTF")
            .and_then(|section| Btf::parse(section.data))
        {
            Some(btf) => Layouts::read(&btf, &landmarks, &mut missing),
            None => {
                missing.push(Missing::Btf);
                Layouts::default()
            }
        };
        let (unwinder, entries) = orc::read(&image, &symbols).unwrap_or_else(|lack| {
            missing.push(lack);
            (Unwinder::None, Vec::new())
        });

        let facts = Facts {
            image: image.span.clone(),
            text: image.text(),
            anchor: image.anchor().ok_or(ImageError::NotAKernel)?,
            data: image
                .section(".data")
                .ok_or(ImageError::NotAKernel)?
                .address,
            unwinder,
            landmarks,
            layouts,
            missing,
            rdpmc_sites: rdpmc::find(&image, &symbols),
            int3_handler: int3::find(&image, &table, &symbols),
        };
        let mut bounds: Vec<u32> = (symbols.symbols.iter())
            .flat_map(|symbol| [symbol.address, symbol.address + symbol.size])
            .filter_map(|address| relative(&facts.image, address))
            .collect();
        bounds.dedup();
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
    pub fn rdpmc_sites(&self) -> Result<&[u64], &str> {
        self.facts.rdpmc_sites.as_deref().map_err(String::as_str)
    }

    pub fn int3_handler(&self) -> Option<Int3Handler> {
        self.facts.int3_handler
    }

    pub(crate) fn is_text(&self, link_address: u64) -> bool {
        self.facts
            .text
            .iter()
            .any(|section| section.contains(&link_address))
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

fn relative(image: &Range<u64>, link_address: u64) -> Option<u32> {
    u32::try_from(link_address.checked_sub(image.start)?).ok()
}

/// A kernel's ELF file.
struct Image<'a> {
    elf: ElfFile64<'a, LittleEndian>,
    /// Those that are loaded in the kernel's own mapping.
    sections: Vec<Section<'a>>,
    span: Range<u64>,
}

struct Section<'a> {
    name: &'a str,
    address: u64,
    data: &'a [u8],
    executable: bool,
}

impl<'a> Image<'a> {
    /// Kernels have about 50. Searches go through all of them.
    const MAX_SECTIONS: usize = 256;

    fn parse(bytes: &'a [u8]) -> Result<Self, ImageError> {
        let elf = ElfFile64::<LittleEndian>::parse(bytes)?;
        let mut sections = Vec::new();
        let mut end = 0;
        for section in elf
            .sections()
            .filter(|section| section.address() >= KERNEL_MAP)
        {
            let address = section.address();
            end = end.max(
                address
                    .checked_add(section.size())
                    .ok_or(ImageError::NotAKernel)?,
            );
            let name = section.name()?;
            // Debian's 7.3 kernel has `.data` marked as executable.
            let executable = section.kind() == SectionKind::Text && !name.starts_with(".data");
            sections.push(Section {
                name,
                address,
                data: section.data()?,
                executable,
            });
        }
        let text = sections.iter().find(|section| section.name == ".text");
        match text.map(|text| text.address) {
            Some(start)
                if elf.architecture() == Architecture::X86_64
                    && sections.len() <= Self::MAX_SECTIONS =>
            {
                Ok(Self {
                    elf,
                    sections,
                    span: start..end,
                })
            }
            _ => Err(ImageError::NotAKernel),
        }
    }

    fn section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name)
    }

    /// The code that runs where it is linked. Replacements for alternatives run only as copies.
    fn text(&self) -> Vec<Range<u64>> {
        (self.sections.iter())
            .filter(|section| section.executable && section.name != ".altinstr_replacement")
            .map(|section| section.address..section.address + section.data.len() as u64)
            .collect()
    }

    /// The bytes of `range`, if one section holds them all.
    fn bytes(&self, range: Range<u64>) -> Option<&'a [u8]> {
        self.sections.iter().find_map(|section| {
            let start = index(range.start.checked_sub(section.address)?);
            section
                .data
                .get(start..index(range.end.checked_sub(section.address)?))
        })
    }

    /// The start of the version banner.
    fn anchor(&self) -> Option<(u64, [u8; 32])> {
        const BANNER: &[u8] = b"Linux version ";
        let rodata = self.section(".rodata")?;
        let at = rodata
            .data
            .windows(BANNER.len())
            .position(|window| window == BANNER)?;
        Some((
            rodata.address + at as u64,
            *rodata.data[at..].first_chunk()?,
        ))
    }
}
