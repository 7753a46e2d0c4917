//! Why a folder cannot be shared.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot share {} with the guest: {cause}", .path.display())]
    Open { path: PathBuf, cause: io::Error },
    #[error("cannot share {} with the guest: /proc, /sys and /dev are never shared", .0.display())]
    PseudoFileSystem(PathBuf),
    #[error("cannot hide {} from the guest: {cause}", .path.display())]
    Hide { path: PathBuf, cause: io::Error },
    #[error("sharing files needs openat2 (Linux 5.6 or later) and a mounted /proc: {0}")]
    Unsupported(io::Error),
}
