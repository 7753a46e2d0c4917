//! The programs and debug files anywhere under the `--symfs` folders, by build id.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use profile::{BuildPart, DebugStore, Image};
use walkdir::WalkDir;

use super::elf::Program;
use super::tables::FileVersion;

/// The largest file of each build, which is the least stripped.
type Index = HashMap<(Vec<u8>, BuildPart), (FileVersion, PathBuf)>;

#[derive(Clone)]
pub struct Symfs(Arc<LazyLock<Index, Box<dyn FnOnce() -> Index + Send>>>);

impl Symfs {
    /// Looks through the folders when a file is first asked for.
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self(Arc::new(LazyLock::new(Box::new(move || {
            build_index(&folders)
        }))))
    }

    /// Looks through the folders in the background, while the guest boots.
    pub fn index(folders: Vec<PathBuf>) -> Self {
        let symfs = Self::new(folders);
        let early = symfs.0.clone();
        std::thread::spawn(move || LazyLock::force(&early).len());
        symfs
    }

    /// Another file of the same build. Only the first page of `program` is read.
    pub fn find(&self, program: &File) -> Option<File> {
        self.get(&Program::read(program)?.build_id?, BuildPart::Program)
    }

    fn get(&self, build_id: &[u8], part: BuildPart) -> Option<File> {
        let (indexed, path) = self.0.get(&(build_id.into(), part))?;
        open(path)
            .filter(|(_, version)| version == indexed)
            .map(|(file, _)| file)
    }
}

impl DebugStore for Symfs {
    /// A program that is not stripped is its own debug file.
    fn of_build(&self, build_id: &[u8], part: BuildPart) -> Option<Image> {
        let found = (self.get(build_id, part)).or_else(|| self.get(build_id, BuildPart::Program));
        found.map(Image::from)
    }
}

/// The folder may be one that the guest can write to, and swap a file in for a FIFO or a link.
fn open(path: &Path) -> Option<(File, FileVersion)> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(path)
        .ok()?;
    let version = FileVersion::of(&file)?;
    file.metadata().ok()?.is_file().then_some((file, version))
}

fn build_index(folders: &[PathBuf]) -> Index {
    let mut index = Index::new();
    let walk = |folder| {
        WalkDir::new(folder)
            .same_file_system(true)
            .sort_by_file_name()
    };
    for entry in folders
        .iter()
        .flat_map(walk)
        .flatten()
        .filter(|entry| entry.file_type().is_file())
    {
        if let Some((file, version)) = open(entry.path())
            && let Some(build) = Image::from(file).build()
            && index
                .get(&build)
                .is_none_or(|(largest, _)| version.size > largest.size)
        {
            index.insert(build, (version, entry.into_path()));
        }
    }
    index
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_was_swapped_after_it_was_indexed_is_not_used() {
        let folder = tempfile::tempdir().unwrap();
        let (program, path) = (File::open("/bin/sh").unwrap(), folder.path().join("copy"));
        std::fs::copy("/bin/sh", &path).unwrap();
        let symfs = Symfs::index(vec![folder.path().into()]);
        assert!(symfs.find(&program).is_some());

        let swaps: [&dyn Fn(); 3] = [
            &|| std::os::unix::fs::symlink("/bin/sh", &path).unwrap(),
            &|| nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap(),
            &|| std::fs::write(&path, "another file").unwrap(),
        ];
        for swap in swaps {
            std::fs::remove_file(&path).unwrap();
            swap();
            assert!(symfs.find(&program).is_none());
        }
    }
}
