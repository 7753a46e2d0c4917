//! A folder to build in, and a guest's root to install into.

use std::path::{Path, PathBuf};

use profile::DebugRoots;
use tempfile::TempDir;

use crate::sh;
use crate::storage::{PRELUDE, Storage};
use crate::toolchains::Toolchain;

pub struct Machine(TempDir);

impl Machine {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        self.0.path().join(inside)
    }

    /// Leaves `build/program`. The copy is for `install`, and is where no debug information points.
    pub fn build(&self, toolchain: &Toolchain, flags: &str) {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/debug_info/programs");
        let script = format!(
            "rm -rf build copy; cp -r '{}' build; cd build; flags='{flags}'
            {}
            cp -r . ../copy",
            sources.display(),
            toolchain.script
        );
        sh(self.0.path(), &script);
    }

    /// Stores the last build, and removes whatever else could name it.
    pub fn install(&self, storage: &Storage) {
        let Storage { script, path, .. } = storage;
        let script = format!(
            "{PRELUDE}
            root=$PWD/root symfs=$PWD/symfs
            rm -rf build root symfs; mkdir -p root/bin symfs; cp -r copy build; cd build
            {script}
            put program $root{path}"
        );
        sh(self.0.path(), &script);
        if !storage.keeps_build_folder {
            std::fs::remove_dir_all(self.path("build")).unwrap();
        }
    }

    pub fn installed(&self, storage: &Storage) -> PathBuf {
        self.path(&format!("root{}", storage.path))
    }

    pub fn roots(&self) -> DebugRoots {
        DebugRoots::new(vec![self.path("root"), self.path("symfs")])
    }
}
