//! The segments of a program, from the first page of it in the guest's page cache.

use object::LittleEndian as Le;
use object::elf::{ELFMAG, ET_DYN, ET_EXEC, FileHeader64, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

use super::page_cache::CachedFile;
use crate::PhysicalMemory;
use crate::memory::PAGE_MASK;

/// Room for the header and 35 segments.
const HEAD_BYTES: usize = 2048;

/// A segment, widened to whole pages.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
    pub is_code: bool,
}

pub(super) struct ProgramHead([u8; HEAD_BYTES]);

impl ProgramHead {
    /// `base` is where in `file` the program would start.
    pub fn read<M: PhysicalMemory + ?Sized>(file: &CachedFile<M>, base: u64) -> Option<Self> {
        let mut magic = [0; 4];
        file.read(base, &mut magic).filter(|()| magic == ELFMAG)?;
        let mut head = Self([0; HEAD_BYTES]);
        file.read(base, &mut head.0)?;
        Some(head)
    }

    /// There are none unless it is a 64-bit program or library.
    pub fn loads(&self) -> impl Iterator<Item = Load> + Clone {
        let bytes = &self.0[..];
        let header = FileHeader64::<Le>::parse(bytes).ok();
        let header = header.filter(|it| [ET_EXEC, ET_DYN].contains(&it.e_type(Le)));
        let segments = header.and_then(|it| it.program_headers(Le, bytes).ok());
        let loads = segments.unwrap_or_default().iter();
        loads.filter(|it| it.p_type(Le) == PT_LOAD).map(|it| {
            let lead = it.p_offset(Le) & PAGE_MASK;
            Load {
                offset: it.p_offset(Le) - lead,
                address: it.p_vaddr(Le).wrapping_sub(lead),
                size: it.p_filesz(Le).saturating_add(lead + PAGE_MASK) & !PAGE_MASK,
                is_code: it.p_flags(Le).contains(PF_X),
            }
        })
    }

    /// The offset past which the file has no code of this program.
    pub fn code_end(&self) -> u64 {
        let code = self.loads().filter(|it| it.is_code);
        code.map(|it| it.offset.saturating_add(it.size))
            .max()
            .unwrap_or(0)
    }
}
