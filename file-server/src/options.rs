//! What a guest is granted.

use std::path::PathBuf;

/// What the guest is given.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The read-only root tree. A guest that boots from a disk has none.
    pub root: Option<PathBuf>,
    pub writable: Vec<Folder>,
    /// The guest kernel's modules, read-only.
    pub modules: Option<Folder>,
    /// Host paths, with no link in them, that the guest can neither see nor replace.
    pub hidden: Vec<PathBuf>,
    /// Unless vmprof runs as root, the caller's files in `root` appear to belong to this owner.
    pub root_owner: Owner,
    /// The same for the `writable` folders, until the agent names the command's user.
    pub writable_owner: Owner,
    pub deterministic: Option<Deterministic>,
}

#[derive(Clone, Debug)]
pub struct Folder {
    pub host: PathBuf,
    /// Where the guest mounts it.
    pub guest: PathBuf,
}

/// Keeps from the guest what changes on the host from one run to the next.
///
/// Unlisted files are only left out of directory listings. A workload that names one gets it.
#[derive(Clone, Debug, Default)]
pub struct Deterministic {
    /// The guest's wall clock at boot, which stands in for the host's timestamps.
    pub wall_clock_ns: u64,
    /// This run's outputs, which need not exist yet.
    pub unlisted: Vec<PathBuf>,
    /// Files that start with these bytes are unlisted too: recordings of earlier runs.
    pub unlisted_magic: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}
