//! What a program's first page says about it.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::LittleEndian as Le;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

/// Linkers put the build id in the first page, since core dumps keep only that.
const HEAD_BYTES: usize = 4096;

/// An executable or a shared library with its code: not an object file, nor a debug file.
pub struct Program {
    pub build_id: Option<Vec<u8>>,
    /// As far as its headers tell.
    pub size: u64,
}

impl Program {
    pub fn read(file: &File) -> Option<Self> {
        Self::read_at(file, 0)
    }

    pub fn read_at(file: &File, offset: u64) -> Option<Self> {
        let mut head = [0; HEAD_BYTES];
        let length = file.read_at(&mut head, offset).ok()?;
        let head = &head[..length];
        let header = FileHeader64::<Le>::parse(head).ok()?;
        let segments = header.program_headers(Le, head).ok()?;
        let has_code = segments.iter().any(|segment| {
            segment.p_type(Le) == PT_LOAD
                && segment.p_flags(Le).contains(PF_X)
                && segment.p_filesz(Le) == segment.p_memsz(Le)
        });
        let build_id = (segments.iter())
            .filter_map(|segment| segment.notes(Le, head).ok()?)
            .flat_map(|notes| notes.map_while(Result::ok))
            .find(|note| note.name() == ELF_NOTE_GNU && note.n_type(Le) == NT_GNU_BUILD_ID)
            .map(|note| note.desc().to_vec());
        let sections = u64::from(header.e_shnum(Le)) * u64::from(header.e_shentsize(Le));
        let ends = (segments.iter()).map(|it| it.p_offset(Le).saturating_add(it.p_filesz(Le)));
        let size = ends.fold(header.e_shoff(Le).saturating_add(sections), u64::max);
        (has_code && protocol::is_program(head)).then_some(Self { build_id, size })
    }
}

/// Whether code that runs from this file was generated, and is named by a perf map or a jitdump.
pub fn holds_generated_code(file: &File) -> bool {
    let mut head = [0; 64];
    !(file.read_exact_at(&mut head, 0).is_ok() && protocol::is_program(&head))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_programs_are_programs() {
        let read = |path| Program::read(&File::open(path).unwrap());
        assert!(
            read("/proc/self/exe")
                .unwrap()
                .build_id
                .is_some_and(|id| id.len() >= 8)
        );
        assert!(read("/etc/passwd").is_none());
    }
}
