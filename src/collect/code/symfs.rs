//! The programs anywhere under the `--symfs` folders, by build id.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use walkdir::WalkDir;

use super::elf::Program;
use super::tables::FileVersion;

/// The largest file of each build, which is the least stripped.
type Index = HashMap<Vec<u8>, (FileVersion, PathBuf)>;

pub struct Symfs(Arc<LazyLock<Index, Box<dyn FnOnce() -> Index + Send>>>);

impl Symfs {
    /// Looks through the folders in the background, while the guest boots.
    pub fn index(folders: Vec<PathBuf>) -> Self {
        let index = Arc::new(LazyLock::<_, Box<dyn FnOnce() -> _ + Send>>::new(Box::new(
            move || build_index(&folders),
        )));
        let early = index.clone();
        std::thread::spawn(move || LazyLock::force(&early).len());
        Self(index)
    }

    /// Another file of the same build. Only the first page of `program` is read.
    pub fn find(&self, program: &File) -> Option<File> {
        let (indexed, path) = self.0.get(&Program::read(program)?.build_id?)?;
        open(path)
            .filter(|(_, version)| version == indexed)
            .map(|(file, _)| file)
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
            && let Some(build_id) = Program::read(&file).and_then(|program| program.build_id)
            && index
                .get(&build_id)
                .is_none_or(|(largest, _)| version.size > largest.size)
        {
            index.insert(build_id, (version, entry.into_path()));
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
