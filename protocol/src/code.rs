//! How the engine and the front end agree on which code a stack passes through.

use guest_walker::Symbol;
use serde::{Deserialize, Serialize};

/// Code that a stack passed through for the first time. The guest chose every field.
#[derive(Debug, Serialize, Deserialize)]
pub enum Code {
    File {
        #[serde(with = "serde_bytes")]
        path: Vec<u8>,
        /// Within its file system.
        stored_path: Option<Vec<u8>>,
        file_system: String,
        inode: u64,
        size: u64,
        /// Where in the file the program starts. It is 0 unless the file is an archive.
        member: u64,
        /// `None` if the guest has not read that page.
        is_program: Option<bool>,
    },
    /// The payload is its ELF image.
    Vdso,
    KernelModule {
        name: String,
        symbols: Vec<Symbol>,
    },
    Bpf {
        name: String,
        size: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Identity {
    /// `table_bytes` is the size of the module's [`crate::Blob::UnwindTable`], or 0 if it has none.
    Known {
        module: u32,
        table_bytes: u64,
        has_runtime: bool,
    },
    /// Only the guest has this file.
    SendContents,
}

/// Whether a file that starts so is an ELF program or library. Any other that runs holds generated code.
pub fn is_program(head: &[u8]) -> bool {
    const EXECUTABLE_OR_SHARED: [&[u8]; 2] = [&[2, 0], &[3, 0]];
    head.starts_with(b"\x7fELF")
        && head
            .get(16..18)
            .is_some_and(|it| EXECUTABLE_OR_SHARED.contains(&it))
}
