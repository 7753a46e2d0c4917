//! The programs anywhere under the `--symfs` folders, by build id.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use walkdir::WalkDir;

use super::elf::Program;

/// The largest file of each build, which is the least stripped.
type Index = HashMap<Vec<u8>, (u64, PathBuf)>;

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
        let (_, path) = self.0.get(&Program::read(program)?.build_id?)?;
        File::open(path).ok()
    }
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
        if let Ok(file) = File::open(entry.path())
            && let Some(build_id) = Program::read(&file).and_then(|program| program.build_id)
            && let Ok(size) = file.metadata().map(|found| found.len())
            && index
                .get(&build_id)
                .is_none_or(|(largest, _)| size > *largest)
        {
            index.insert(build_id, (size, entry.into_path()));
        }
    }
    index
}
