//! Finds separate debug files by build id and by `.gnu_debuglink`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use super::image::{Elf, Image};
use crate::text::hex;

/// Folders to search for debug files. Each is taken both as the root of a file system, with its
/// debug files in `usr/lib/debug`, and as a folder of debug files itself.
#[derive(Clone, Debug, Default)]
pub struct DebugRoots(Vec<PathBuf>);

impl DebugRoots {
    pub fn new(roots: Vec<PathBuf>) -> Self {
        Self(roots)
    }

    /// The debug file of `image`, which the guest knows as `path`.
    pub fn find(&self, image: &Image, path: &[u8]) -> Option<Image> {
        Some(self.debug_file(&Elf::parse(image.clone())?, path)?.image)
    }

    pub(super) fn debug_file(&self, elf: &Elf, path: &[u8]) -> Option<Elf> {
        self.by_build_id(&elf.build_id)
            .or_else(|| self.by_debug_link(elf, path))
    }

    /// The file that `dwz` moved a package's shared debug information to.
    pub(super) fn supplement(&self, elf: &Elf) -> Option<Elf> {
        let link = elf.section(".gnu_debugaltlink")?;
        let (path, build_id) = split_link(&link)?;
        self.by_build_id(build_id).or_else(|| {
            self.candidates(path)
                .find(|found| found.build_id == build_id)
        })
    }

    pub(super) fn by_build_id(&self, build_id: &[u8]) -> Option<Elf> {
        let (first, rest) = build_id.split_first()?;
        let path = PathBuf::from(format!(".build-id/{first:02x}/{}.debug", hex(rest)));
        self.candidates(&path)
            .find(|found| found.build_id == build_id)
    }

    fn by_debug_link(&self, elf: &Elf, path: &[u8]) -> Option<Elf> {
        let link = elf.section(".gnu_debuglink")?;
        let (name, rest) = split_link(&link)?;
        let checksum = u32::from_le_bytes(*rest.last_chunk()?);
        let folder = Path::new(OsStr::from_bytes(path)).parent()?;
        let paths = [
            folder.join(name),
            folder.join(".debug").join(name),
            name.to_owned(),
        ];
        paths
            .iter()
            .flat_map(|path| self.candidates(path))
            .find(|found| {
                if elf.build_id.is_empty() {
                    crc32(&found.image) == Some(checksum)
                } else {
                    found.build_id == elf.build_id && !found.has(".gnu_debuglink")
                }
            })
    }

    fn candidates(&self, path: &Path) -> impl Iterator<Item = Elf> {
        let path = path.strip_prefix("/").unwrap_or(path);
        self.0
            .iter()
            .flat_map(move |root| {
                ["", "usr/lib/debug"].map(|under| (root, Path::new(under).join(path)))
            })
            .filter_map(|(root, path)| Elf::parse(open_inside(root, &path)?.into()))
    }
}

/// Splits a link section into its path and what follows.
fn split_link(link: &[u8]) -> Option<(&Path, &[u8])> {
    let end = link.iter().position(|&byte| byte == 0)?;
    Some((Path::new(OsStr::from_bytes(&link[..end])), &link[end + 1..]))
}

/// The guest chose `path`, so it must not leave `root`, nor name a device or a pipe.
fn open_inside(root: &Path, path: &Path) -> Option<File> {
    let root = File::open(root).ok()?;
    let open = |flags: OFlag| {
        let how = OpenHow::new()
            .flags(flags | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        let file = File::from(openat2(&root, path, how).ok()?);
        file.metadata().ok()?.is_file().then_some(file)
    };
    open(OFlag::O_PATH)?;
    open(OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)
}

fn crc32(image: &Image) -> Option<u32> {
    let mut reader = image.reader();
    let mut hasher = crc32fast::Hasher::new();
    let mut block = vec![0; 1 << 16];
    loop {
        match reader.read(&mut block).ok()? {
            0 => return Some(hasher.finalize()),
            length => hasher.update(&block[..length]),
        }
    }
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
