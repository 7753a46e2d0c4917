//! A kernel's image, by its sections.

use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{Architecture, LittleEndian, Object, ObjectSection, SectionKind};

use crate::memory::index;

/// Where x86-64 kernels are linked and, give or take KASLR, run: `__START_KERNEL_map`.
pub(crate) const KERNEL_MAP: u64 = 0xffff_ffff_8000_0000;

pub(super) const BANNER: &[u8] = b"Linux version ";

/// Why a file gives no tables at all.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("the kernel is not a valid 64-bit ELF file")]
    Elf(#[from] object::Error),
    #[error("the ELF file is not an x86-64 Linux kernel")]
    NotAKernel,
}

pub(super) fn relative(image: &Range<u64>, link_address: u64) -> Option<u32> {
    u32::try_from(link_address.checked_sub(image.start)?).ok()
}

pub(super) struct Image<'a> {
    /// `None` for a kernel that was read from memory.
    pub elf: Option<ElfFile64<'a, LittleEndian>>,
    /// Those that are loaded in the kernel's own mapping.
    sections: Vec<Section<'a>>,
    pub span: Range<u64>,
    /// What has been added to the addresses in its bytes. All others are link addresses.
    pub slide: u64,
}

pub(super) struct Section<'a> {
    pub name: &'a str,
    pub address: u64,
    pub data: &'a [u8],
    pub executable: bool,
}

impl<'a> Image<'a> {
    /// Kernels have about 50. Searches go through all of them.
    const MAX_SECTIONS: usize = 256;

    pub fn parse(bytes: &'a [u8]) -> Result<Self, ImageError> {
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
                    elf: Some(elf),
                    ..Self::of_sections(sections, start..end, 0)
                })
            }
            _ => Err(ImageError::NotAKernel),
        }
    }

    pub fn of_sections(sections: Vec<Section<'a>>, span: Range<u64>, slide: u64) -> Self {
        Self {
            elf: None,
            sections,
            span,
            slide,
        }
    }

    pub fn section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name)
    }

    /// The code that runs where it is linked. Replacements for alternatives run only as copies.
    pub fn text(&self) -> Vec<Range<u64>> {
        (self.sections.iter())
            .filter(|section| section.executable && section.name != ".altinstr_replacement")
            .map(|section| section.address..section.address + section.data.len() as u64)
            .collect()
    }

    /// The bytes of `range`, if one section holds them all.
    pub fn bytes(&self, range: Range<u64>) -> Option<&'a [u8]> {
        self.sections.iter().find_map(|section| {
            let start = index(range.start.checked_sub(section.address)?);
            section
                .data
                .get(start..index(range.end.checked_sub(section.address)?))
        })
    }

    /// A place among the variables. In memory it is not known where they start, but they come last.
    pub fn variable(&self) -> Option<u64> {
        const LARGE_PAGE: u64 = 2 << 20;
        match self.elf {
            Some(_) => Some(self.section(".data")?.address),
            None => self.span.end.checked_sub(LARGE_PAGE),
        }
    }

    /// The start of the version banner.
    pub fn anchor(&self) -> Option<(u64, [u8; 32])> {
        let rodata = self.section(".rodata")?;
        let at = memchr::memmem::find(rodata.data, BANNER)?;
        Some((
            rodata.address + at as u64,
            *rodata.data[at..].first_chunk()?,
        ))
    }
}
