//! Why the emulated host could not run. Each message names the cause and, if there is one, the fix.

use std::io;
use std::path::PathBuf;

use images::emulated_host::QemuError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Named(#[from] QemuError),
    #[error(
        "the emulated host needs qemu-system-x86_64, which is not on PATH, and {0}; \
         install qemu-system-x86, or name the program in VMPROF_QEMU"
    )]
    NoQemu(String),
    #[error("{} does not run; reinstall QEMU", .0.display())]
    BrokenQemu(PathBuf),
    #[error("the emulated host has no kernel of its own: {0}")]
    Kernel(#[from] images::Error),
    #[error("cannot start {}: {cause}", path.display())]
    Spawn { path: PathBuf, cause: io::Error },
    #[error("the emulated host {what}{log}")]
    Died { what: String, log: String },
    #[error("cannot run the emulated host: {0}")]
    Io(#[from] io::Error),
}
