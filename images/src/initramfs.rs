//! Builds an initramfs: a `newc` cpio archive whose bytes depend only on what was added.

use std::collections::HashSet;

const S_IFCHR: usize = 0o020_000;
const S_IFDIR: usize = 0o040_000;
const S_IFREG: usize = 0o100_000;
const S_IFLNK: usize = 0o120_000;

/// Everything belongs to root and is dated 1970. Missing parent folders are added.
///
/// The kernel reads archives laid end to end if each starts on a multiple of four bytes.
#[derive(Default)]
pub struct Initramfs {
    bytes: Vec<u8>,
    folders: HashSet<String>,
    entries: usize,
}

impl Initramfs {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn dir(&mut self, path: &str) -> &mut Self {
        let path = path.trim_matches('/');
        if !path.is_empty() && self.folders.insert(path.to_owned()) {
            self.add(path, S_IFDIR | 0o755, (0, 0), &[]);
        }
        self
    }

    /// # Panics
    /// If `contents` is 4 GiB or more, which the format cannot express.
    pub fn file(&mut self, path: &str, permissions: u16, contents: &[u8]) -> &mut Self {
        assert!(u32::try_from(contents.len()).is_ok(), "{path} is too large");
        let mode = S_IFREG | usize::from(permissions & 0o7777);
        self.add(path, mode, (0, 0), contents)
    }

    pub fn symlink(&mut self, path: &str, target: &str) -> &mut Self {
        self.add(path, S_IFLNK | 0o777, (0, 0), target.as_bytes())
    }

    pub fn char_device(&mut self, path: &str, major: u16, minor: u16) -> &mut Self {
        self.add(path, S_IFCHR | 0o666, (major, minor), &[])
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.add("TRAILER!!!", 0, (0, 0), &[]);
        self.bytes
    }

    fn add(&mut self, path: &str, mode: usize, device: (u16, u16), data: &[u8]) -> &mut Self {
        let path = path.trim_matches('/');
        if let Some((parent, _)) = path.rsplit_once('/') {
            self.dir(parent);
        }
        self.entries += 1;
        let (inode, links, name_size) = (self.entries, 1, path.len() + 1);
        let (major, minor) = (device.0.into(), device.1.into());
        // The zeros are the owner, the group, the time, the containing device and the checksum.
        let fields = [
            inode,
            mode,
            0,
            0,
            links,
            0,
            data.len(),
            0,
            0,
            major,
            minor,
            name_size,
            0,
        ];
        let header: String = fields.iter().map(|field| format!("{field:08x}")).collect();
        self.push_padded(format!("070701{header}{path}\0").as_bytes());
        self.push_padded(data);
        self
    }

    fn push_padded(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
    }
}
