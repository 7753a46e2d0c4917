//! What a program's first page says about it.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::LittleEndian as Le;
use object::elf::{ELF_NOTE_GNU, ET_DYN, ET_EXEC, FileHeader64, NT_GNU_BUILD_ID, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

/// Linkers put the build id in the first page, since core dumps keep only that.
const HEAD_BYTES: usize = 4096;

/// An executable or a shared library with its code: not an object file, nor a debug file.
pub struct Program {
    pub build_id: Option<Vec<u8>>,
}

impl Program {
    pub fn read(file: &File) -> Option<Self> {
        let mut head = [0; HEAD_BYTES];
        let length = file.read_at(&mut head, 0).ok()?;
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
        (has_code && [ET_EXEC, ET_DYN].contains(&header.e_type(Le))).then_some(Self { build_id })
    }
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
