//! How the walker asks its caller about code that it has not met before.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{ModuleId, PAGE_SIZE, UnwindTable, VirtAddr};

/// The caller's register of code.
pub trait Modules {
    /// Gives `code` an id and, for a file or the vDSO, its unwind table.
    ///
    /// Each walker remembers the answer in a bounded cache of its own, so the same code can be
    /// asked about again, and should then get the same id.
    fn identify(&mut self, code: NewCode<'_>) -> (ModuleId, Option<Arc<UnwindTable>>);

    /// Fills `into` from a file that the guest has mapped over virtio-fs, but has not read there. The
    /// range is within one page.
    fn read_shared(&self, _file: FileKey, _offset: u64, _into: &mut [u8]) -> Option<()> {
        None
    }

    /// As [`identify`](Self::identify), for a library that starts at `offset` in `archive`. Its
    /// frames' offsets count from there.
    fn identify_member(
        &mut self,
        _archive: NewCode<'_>,
        _offset: u64,
    ) -> Option<(ModuleId, Option<Arc<UnwindTable>>)> {
        None
    }

    /// Tells of a jitdump, when its process is first seen in generated code, and perhaps again.
    fn found_jit_dump(&mut self, _file: JitDumpFile) {}
}

/// A file called `jit-PID.dump`, which a process has mapped so that profilers find it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JitDumpFile {
    pub pid: u32,
    pub path: Vec<u8>,
    pub mapped_at: Range<u64>,
}

/// Code that a stack passes through. Everything in it comes from the guest, and is untrusted.
pub enum NewCode<'a> {
    /// A file mapped into a process.
    File {
        key: FileKey,
        /// As the guest's init sees it. A deleted file keeps its last path.
        path: &'a [u8],
        /// Such as `virtiofs`, `tmpfs` or `ext4`: under overlayfs, that of the layer.
        file_system: &'a str,
        inode: u64,
        size: u64,
        contents: &'a dyn PageSource,
    },
    /// The vDSO, an ELF file.
    Vdso { image: &'a [u8] },
    /// The text, or the init text, of a kernel module. Symbols count from `base`.
    KernelModule {
        name: &'a str,
        base: u64,
        size: u64,
        symbols: &'a [Symbol],
    },
    /// A compiled BPF program or trampoline.
    Bpf { name: &'a str, base: u64, size: u64 },
}

/// Identifies one version of one file for as long as the guest runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileKey {
    pub(crate) super_block: u64,
    pub(crate) inode: u64,
    pub(crate) size: u64,
    pub(crate) changed_seconds: u64,
    pub(crate) changed_nanoseconds: u32,
    pub(crate) generation: u32,
}

impl FileKey {
    pub fn inode(&self) -> u64 {
        self.inode
    }

    pub fn size(&self) -> u64 {
        self.size
    }
}

/// A file's pages in the guest's page cache.
pub trait PageSource {
    /// Copies the page at byte `index * PAGE_SIZE`. Gives `None` for a page that the guest has
    /// not read from its disk, and for a hole.
    fn read_page(&self, index: u64, into: &mut [u8; PAGE_SIZE]) -> Option<()>;

    /// What [`Walker::read_cached_page`](crate::Walker::read_cached_page) finds the same pages by, even
    /// once the file has been closed.
    fn origin(&self) -> Option<VirtAddr> {
        None
    }

    /// The file's path within the file system that stores it. A container knows it by another.
    fn stored_path(&self) -> Option<Vec<u8>> {
        None
    }
}

/// A function of the kernel or of one of its modules.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Symbol {
    /// Comparable with [`Frame::offset`](crate::Frame::offset).
    pub address: u64,
    pub size: u64,
    pub name: String,
}
