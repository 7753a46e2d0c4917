//! Finds the files that describe a program, where toolchains and distributions put them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{EndianSlice, LittleEndian, Reader};

use super::elf::Elf;
use super::image::Image;
use super::roots::{BuildPart, DebugRoots, open_inside, relative};
use crate::text::hex;

const GLOBAL_FOLDER: &str = "usr/lib/debug";
/// How deep in the guest's tree a process's own root may be.
const MAX_ROOT_DEPTH: usize = 16;

impl DebugRoots {
    /// The debug file of `image`, which the guest knows as `path`.
    pub fn find(&self, image: &Image, path: &[u8]) -> Option<Image> {
        let program = Elf::parse(image.clone())?;
        Some(Search::new(self, path).debug_file(&program)?.image)
    }
}

pub(super) fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// A search on behalf of one program.
#[derive(Clone)]
pub(super) struct Search {
    roots: DebugRoots,
    /// The program's, in the guest.
    path: PathBuf,
}

impl Search {
    pub fn new(roots: &DebugRoots, path: &[u8]) -> Self {
        Self {
            roots: roots.clone(),
            path: Path::new("/").join(path_of(path)),
        }
    }

    /// The files at the paths that `paths` makes of the program's own. Any folder above the program may
    /// have been its process's root.
    fn in_roots<'a, const N: usize>(
        &'a self,
        paths: impl Fn(&Path) -> [PathBuf; N] + 'a,
    ) -> impl Iterator<Item = Image> + 'a {
        let mut above: Vec<_> = self.path.ancestors().skip(1).collect();
        above.reverse();
        (above.into_iter().take(MAX_ROOT_DEPTH)).flat_map(move |root| {
            let inside = self.path.strip_prefix(root).unwrap_or(&self.path);
            (paths(inside).into_iter())
                .flat_map(|path| [Path::new(GLOBAL_FOLDER).join(relative(&path)), path])
                .flat_map(move |path| self.roots.at(root, path))
        })
    }

    /// The files that `name` may mean in `from`, which is the program or its debug file.
    pub fn named<'a>(&'a self, name: &'a Path, from: &Elf) -> impl Iterator<Item = Elf> + use<'a> {
        let last = Path::new(name.file_name().unwrap_or_default());
        let real = from.image.real_path();
        let beside = [name, last].into_iter().filter_map(move |name| {
            let path = real.as_ref()?.parent()?.join(name);
            Some(open_inside(&File::open("/").ok()?, &path)?.into())
        });
        let elsewhere = self.in_roots(move |program| {
            let folder = program.parent().unwrap_or(program);
            [
                folder.join(name),
                folder.join(".debug").join(last),
                folder.join(last),
                name.into(),
            ]
        });
        beside.chain(elsewhere).filter_map(Elf::parse)
    }

    fn in_build_id_trees(&self, build_id: &[u8], suffix: &str) -> impl Iterator<Item = Image> {
        let path = (build_id.split_first()).map(|(first, rest)| {
            PathBuf::from(format!(".build-id/{first:02x}/{}{suffix}", hex(rest)))
        });
        (path.into_iter()).flat_map(|path| self.in_roots(move |_| [path.clone()]))
    }

    fn of_build<'a>(
        &'a self,
        build_id: &'a [u8],
        part: BuildPart,
        nearer: impl Iterator<Item = Elf> + 'a,
    ) -> impl Iterator<Item = Elf> + 'a {
        let suffix = match part {
            BuildPart::Program => "",
            BuildPart::Debug => ".debug",
        };
        let in_trees = self.in_build_id_trees(build_id, suffix);
        let in_stores = self.roots.of_build(build_id, part);
        (in_trees.filter_map(Elf::parse))
            .chain(nearer)
            .chain(in_stores.filter_map(Elf::parse))
            .take_while(|_| !build_id.is_empty())
            .filter(move |found| found.build_id == build_id)
    }

    /// Each copy of the program itself.
    pub fn programs<'a>(&'a self, build_id: &'a [u8]) -> impl Iterator<Item = Elf> + 'a {
        let in_place = self.roots.at(Path::new("/"), self.path.clone());
        (self.of_build(
            build_id,
            BuildPart::Program,
            in_place.filter_map(Elf::parse),
        ))
        .filter(|found| !found.is_debug_file)
    }

    pub fn by_build_id(&self, build_id: &[u8]) -> Option<Elf> {
        fullest(self.of_build(build_id, BuildPart::Debug, std::iter::empty()))
    }

    pub fn debug_file(&self, program: &Elf) -> Option<Elf> {
        let link = program.section(".gnu_debuglink").unwrap_or_default();
        let link = split_link(&link);
        let linked = link.iter().flat_map(|(name, _)| self.named(name, program));
        if !program.build_id.is_empty() {
            return fullest(self.of_build(&program.build_id, BuildPart::Debug, linked));
        }
        let checksum = u32::from_le_bytes(*link?.1.last_chunk()?);
        fullest(linked.filter(|found| crc32(&found.image) == Some(checksum)))
    }

    /// The file to which `dwz` moved what `elf` shares with others.
    pub fn supplement(&self, elf: &Elf) -> Option<Elf> {
        if let Some(link) = elf.section(".gnu_debugaltlink") {
            let (name, build_id) = split_link(&link)?;
            return (self.of_build(build_id, BuildPart::Debug, self.named(name, elf))).next();
        }
        let link = elf.section(".debug_sup")?;
        let (name, checksum) = split_dwarf_5_link(&link)?;
        let by_id = (self.in_build_id_trees(checksum, ".debug"))
            .chain(self.roots.of_build(checksum, BuildPart::Debug));
        (self.named(name, elf).chain(by_id.filter_map(Elf::parse))).find(|found| {
            let own = found.section(".debug_sup").unwrap_or_default();
            split_dwarf_5_link(&own) == Some((Path::new(""), checksum))
        })
    }

    /// The `.dwp` files that may hold the split units of `skeleton`.
    pub fn packages(&self, skeleton: &Elf) -> Vec<Elf> {
        let own = skeleton.image.real_path().unwrap_or_default();
        let names = [self.path.as_path(), &own, &own.with_extension("")]
            .map(|path| PathBuf::from_iter(path.file_name()))
            .map(|mut name| {
                name.as_mut_os_string().push(".dwp");
                name
            });
        let by_id = self.in_build_id_trees(&skeleton.build_id, ".dwp");
        (names.iter().flat_map(|name| self.named(name, skeleton)))
            .chain(by_id.filter_map(Elf::parse))
            .collect()
    }
}

/// The first with DWARF, or else the first with symbols.
fn fullest(candidates: impl Iterator<Item = Elf>) -> Option<Elf> {
    let mut with_symbols = None;
    for candidate in candidates {
        if candidate.has_dwarf() {
            return Some(candidate);
        }
        with_symbols = with_symbols.or(Some(candidate).filter(|it| it.has(".symtab")));
    }
    with_symbols
}

/// Splits a link section into its path and what follows.
fn split_link(link: &[u8]) -> Option<(&Path, &[u8])> {
    let end = link.iter().position(|&byte| byte == 0)?;
    Some((path_of(&link[..end]), &link[end + 1..]))
}

/// The path, which is empty in the supplement itself, and the checksum.
fn split_dwarf_5_link(link: &[u8]) -> Option<(&Path, &[u8])> {
    const VERSION_AND_FLAG: usize = 3;
    let (path, rest) = split_link(link.get(VERSION_AND_FLAG..)?)?;
    let mut rest = EndianSlice::new(rest, LittleEndian);
    let length = usize::try_from(rest.read_uleb128().ok()?).ok()?;
    Some((path, rest.slice().get(..length)?))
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
