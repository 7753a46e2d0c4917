//! The places where debug files may be, and how a path from the guest is opened in them.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use super::image::Image;

/// One of the two files that a build may be split into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BuildPart {
    Program,
    Debug,
}

/// A place for debug files that is not a folder to look paths up in. What it gives is checked before use.
pub trait DebugStore: Send + Sync {
    /// The file that the guest knows as `path`.
    fn at(&self, _path: &Path) -> Option<Image> {
        None
    }

    fn of_build(&self, _build_id: &[u8], _part: BuildPart) -> Option<Image> {
        None
    }
}

/// Folders to search for debug files. Each is taken both as the root of a file system, with its
/// debug files in `usr/lib/debug`, and as a folder of debug files itself.
#[derive(Clone, Default)]
pub struct DebugRoots {
    folders: Vec<PathBuf>,
    stores: Vec<Arc<dyn DebugStore>>,
}

impl DebugRoots {
    pub fn new(roots: Vec<PathBuf>) -> Self {
        Self {
            folders: roots,
            stores: Vec::new(),
        }
    }

    /// Stores are asked in the order in which they were added, after the folders.
    #[must_use]
    pub fn with_store(mut self, store: Arc<dyn DebugStore>) -> Self {
        self.stores.push(store);
        self
    }

    /// Each file at `path`, for a process whose root the guest knows as `root`.
    pub(super) fn at(&self, root: &Path, path: PathBuf) -> impl Iterator<Item = Image> + use<> {
        let (root, Self { folders, stores }) = (root.to_owned(), self.clone());
        let whole = root.join(relative(&path));
        let in_folders = folders.into_iter().filter_map(move |folder| {
            let outer = File::open(folder).ok()?;
            let inner = open_with(&outer, &root, OFlag::O_PATH | OFlag::O_DIRECTORY)?;
            Some(open_inside(&inner, &path)?.into())
        });
        in_folders.chain(stores.into_iter().filter_map(move |store| store.at(&whole)))
    }

    pub(super) fn of_build<'a>(
        &'a self,
        build_id: &'a [u8],
        part: BuildPart,
    ) -> impl Iterator<Item = Image> + 'a {
        (self.stores.iter()).filter_map(move |store| store.of_build(build_id, part))
    }
}

impl fmt::Debug for DebugRoots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DebugRoots").field(&self.folders).finish()
    }
}

pub(super) fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn open_with(root: &File, path: &Path, flags: OFlag) -> Option<File> {
    let how = OpenHow::new()
        .flags(flags | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
    Some(openat2(root, path, how).ok()?.into())
}

/// The guest chose `path`, so it must not leave `root`, nor name a device or a pipe.
pub(super) fn open_inside(root: &File, path: &Path) -> Option<File> {
    let open = |flags| {
        open_with(root, path, flags).filter(|file| file.metadata().is_ok_and(|it| it.is_file()))
    };
    open(OFlag::O_PATH)?;
    open(OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_from_the_guest_stays_inside_its_root() {
        let outer = tempfile::tempdir().unwrap();
        let root = outer.path().join("root");
        std::fs::create_dir(&root).unwrap();
        let secret = outer.path().join("secret");
        std::fs::write(&secret, "secret").unwrap();
        std::fs::write(root.join("shared"), "shared").unwrap();
        std::os::unix::fs::symlink(&secret, root.join("link")).unwrap();
        nix::unistd::mkfifo(&root.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();

        let root = File::open(root).unwrap();
        assert!(open_inside(&root, Path::new("shared")).is_some());
        for path in [
            Path::new("../secret"),
            Path::new("link"),
            Path::new("pipe"),
            &secret,
        ] {
            assert!(open_inside(&root, path).is_none(), "{path:?} was opened");
        }
    }
}
