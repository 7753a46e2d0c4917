//! A kernel that is ready to boot, wherever it came from.

use std::fs::File;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use crate::config::REQUIREMENTS;
use crate::error::{During, Error};
use crate::module_index::ModuleIndex;
use crate::{Cache, Driver, KernelConfig, Requirement, Vmlinux};

#[derive(Clone, Debug)]
pub struct Kernel {
    /// As `uname -r` prints it.
    pub release: String,
    /// In hex. A digest of the ELF stands in where the kernel was linked without one.
    pub build_id: String,
    /// The file that this kernel came from: its bzImage if it has one.
    pub image: PathBuf,
    /// The uncompressed kernel.
    pub elf: PathBuf,
    pub bzimage: Option<PathBuf>,
    /// A vmlinux of the same build that has symbols, and perhaps debug information.
    pub debug_elf: Option<PathBuf>,
    pub config: Option<KernelConfig>,
    /// What the guest should see as `/lib/modules/RELEASE`. It always has a `modules.dep`.
    pub modules: Option<PathBuf>,
    pub(crate) index: ModuleIndex,
    pub(crate) cache: Cache,
}

impl Kernel {
    /// The options that vmprof can use and this kernel lacks, counting a module that cannot be
    /// found as lacking. With no configuration at hand, only drivers can be checked.
    pub fn missing_options(&self) -> Vec<&'static Requirement> {
        let is_missing = |needed: &&Requirement| match (needed.module, &self.config) {
            (Some(name), _) => self.driver(name) == Driver::Absent,
            (None, Some(config)) => !config.meets(needed),
            (None, None) => false,
        };
        REQUIREMENTS.iter().filter(is_missing).collect()
    }

    pub(crate) fn contains(&self, needle: &[u8]) -> bool {
        map(&self.elf)
            .is_ok_and(|bytes| Vmlinux::parse(&bytes).is_ok_and(|elf| elf.contains(needle)))
    }
}

pub(crate) fn map(path: &Path) -> Result<Mmap, Error> {
    let file = File::open(path).during("read", path)?;
    // SAFETY: a vmlinux can be a gigabyte of which little is needed. The mapping is read-only and
    // short-lived, and both the cache and the kernel's build replace files rather than edit them.
    unsafe { Mmap::map(&file) }.during("read", path)
}
