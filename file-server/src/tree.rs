//! Confined access to one shared folder: the only place where host files are opened.
//!
//! Every path is resolved by `openat2` beneath the folder, with no symbolic link followed, to an
//! `O_PATH` descriptor. Only one that proves to be a regular file is then opened for its data, so
//! no device is ever opened and no FIFO can block the server.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::sys::stat::Mode;
use nix::sys::statfs::{self, FsType};

use crate::wire::{Name, errno};
use crate::{Error, Folder};

/// The bits that would let a guest's program gain its owner's rights on the host.
pub const SET_ID_BITS: u32 = libc::S_ISUID | libc::S_ISGID;
const PATH_MAX: usize = libc::PATH_MAX as usize;

#[derive(Clone)]
pub struct Tree {
    top: Arc<File>,
    pub guest_path: PathBuf,
    pub writable: bool,
}

impl Tree {
    pub fn open(
        folder: Folder,
        writable: bool,
        pseudo: &mut PseudoFileSystems,
    ) -> Result<(Self, Found), Error> {
        let top = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_PATH | libc::O_DIRECTORY)
            .open(&folder.host)
            .map_err(|cause| Error::Open {
                path: folder.host.clone(),
                cause,
            })?;
        let tree = Self {
            top: top.into(),
            guest_path: folder.guest,
            writable,
        };
        let found = tree.find(Path::new(".")).map_err(|errno| match errno {
            Errno::ENOSYS | Errno::EPERM => Error::Unsupported(errno.into()),
            _ => Error::Open {
                path: folder.host.clone(),
                cause: errno.into(),
            },
        })?;
        fs::metadata(found.alias()).map_err(Error::Unsupported)?;
        if pseudo.holds(&found) {
            return Err(Error::PseudoFileSystem(folder.host));
        }
        Ok((tree, found))
    }

    pub fn find(&self, path: &Path) -> nix::Result<Found> {
        let (mut rest, mut reached) = (path.as_os_str().as_bytes(), None::<Found>);
        loop {
            let folder = reached.as_ref().map_or(self.top.as_fd(), Found::as_fd);
            let walk = |part| find_beneath(folder, Path::new(OsStr::from_bytes(part)));
            // The guest may go deeper than one call can, a folder at a time.
            let Some(longest) = rest.get(..PATH_MAX) else {
                return walk(rest);
            };
            let slash = longest.iter().rposition(|&byte| byte == b'/');
            let slash = slash.ok_or(Errno::ENAMETOOLONG)?;
            (reached, rest) = (Some(walk(&rest[..slash])?), &rest[slash + 1..]);
        }
    }
}

fn find_beneath(folder: BorrowedFd, path: &Path) -> nix::Result<Found> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
    Found::new(openat2(folder, path, how)?.into())
}

/// What makes a host file the same file under any name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    device: u64,
    inode: u64,
    /// The `S_IFMT` bits, since a deleted file's number may come back as a folder's.
    pub kind: u32,
}

impl Identity {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            kind: metadata.mode() & libc::S_IFMT,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    ReadWrite,
}

/// A file of any type inside a tree.
pub struct Found {
    handle: File,
    pub metadata: Metadata,
}

impl Found {
    pub fn new(handle: File) -> nix::Result<Self> {
        let metadata = handle.metadata().map_err(errno)?;
        Ok(Self { handle, metadata })
    }

    /// For a path of the user's, never of the guest's.
    pub fn at(path: &Path) -> std::io::Result<Self> {
        let mut options = OpenOptions::new();
        let handle = options.read(true).custom_flags(libc::O_PATH).open(path)?;
        Ok(Self::new(handle)?)
    }

    pub fn refreshed(self) -> nix::Result<Self> {
        Self::new(self.handle)
    }

    pub fn identity(&self) -> Identity {
        Identity::of(&self.metadata)
    }

    pub fn child(&self, name: Name) -> nix::Result<Found> {
        find_beneath(self.as_fd(), Path::new(name.get()))
    }

    /// Makes a file with no name in this folder.
    pub fn new_unnamed(&self) -> nix::Result<Found> {
        let flags = OFlag::O_TMPFILE | OFlag::O_RDWR | OFlag::O_CLOEXEC;
        Found::new(openat(self, ".", flags, Mode::S_IRUSR | Mode::S_IWUSR)?.into())
    }

    /// A path to exactly this file, for the calls that refuse an `O_PATH` descriptor. For a
    /// symbolic link it is the link itself, never its target.
    pub fn alias(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }

    /// Opens the data of a regular file.
    pub fn open(&self, access: Access) -> nix::Result<File> {
        if !self.metadata.is_file() {
            return Err(if self.metadata.is_dir() {
                Errno::EISDIR
            } else {
                Errno::EINVAL
            });
        }
        OpenOptions::new()
            .read(true)
            .write(access == Access::ReadWrite)
            // Another process's lease would otherwise hold the call up.
            .custom_flags(libc::O_NONBLOCK)
            .open(self.alias())
            .map_err(errno)
    }

    /// Opens a file of a writable tree, even if its mode shuts out its owner. The guest has checked
    /// permissions already, at a time when they may have been wider: `cp` of a read-only file
    /// creates it read-only and then fills it.
    pub fn open_as_owner(&self, access: Access) -> nix::Result<File> {
        let mode = self.metadata.mode() & 0o7777;
        let safe_mode = mode & !SET_ID_BITS;
        match self.open(access) {
            Err(Errno::EACCES) => {
                self.set_mode(safe_mode | 0o600)
                    .map_err(|_| Errno::EACCES)?;
                let opened = self.open(access);
                self.set_mode(safe_mode)?;
                opened
            }
            // The host's kernel clears these bits on a write, except for root.
            Ok(file) if access == Access::ReadWrite && mode != safe_mode => {
                self.set_mode(safe_mode)?;
                Ok(file)
            }
            opened => opened,
        }
    }

    pub fn set_mode(&self, mode: u32) -> nix::Result<()> {
        if self.metadata.is_symlink() {
            return Err(Errno::EOPNOTSUPP);
        }
        // On a folder, set-group-ID only chooses the group of new files.
        let allowed = if self.metadata.is_dir() {
            0o7777
        } else {
            0o7777 & !SET_ID_BITS
        };
        fs::set_permissions(self.alias(), Permissions::from_mode(mode & allowed)).map_err(errno)
    }

    pub fn into_handle(self) -> File {
        self.handle
    }
}

impl AsFd for Found {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

/// Recognises the host's `/proc`, `/sys` and `/dev`, wherever they are mounted.
#[derive(Clone)]
pub struct PseudoFileSystems {
    by_device: HashMap<u64, bool>,
    dev_folder: Option<Identity>,
}

impl PseudoFileSystems {
    const TYPES: [FsType; 15] = [
        statfs::PROC_SUPER_MAGIC,
        statfs::SYSFS_MAGIC,
        statfs::DEVPTS_SUPER_MAGIC,
        statfs::CGROUP_SUPER_MAGIC,
        statfs::CGROUP2_SUPER_MAGIC,
        statfs::DEBUGFS_MAGIC,
        statfs::TRACEFS_MAGIC,
        statfs::SECURITYFS_MAGIC,
        statfs::SELINUX_MAGIC,
        statfs::BPF_FS_MAGIC,
        statfs::NSFS_MAGIC,
        FsType(0x4249_4e4d), // binfmt_misc
        FsType(0x6265_6570), // configfs
        FsType(0xde5e_81e4), // efivarfs
        FsType(0x1980_0202), // mqueue
    ];

    pub fn of_host() -> Self {
        // devtmpfs calls itself a tmpfs, so it is known by its device number instead.
        let dev = fs::metadata("/dev").ok();
        let root_device = fs::metadata("/").ok().map(|root| root.dev());
        let own_device = dev
            .as_ref()
            .map(Metadata::dev)
            .filter(|&dev| Some(dev) != root_device);
        Self {
            by_device: own_device
                .map(|device| (device, true))
                .into_iter()
                .collect(),
            dev_folder: dev.as_ref().map(Identity::of),
        }
    }

    pub fn holds(&mut self, found: &Found) -> bool {
        let by_type = || {
            statfs::fstatfs(found).is_ok_and(|stats| Self::TYPES.contains(&stats.filesystem_type()))
        };
        self.dev_folder == Some(found.identity())
            || *self
                .by_device
                .entry(found.metadata.dev())
                .or_insert_with(by_type)
    }
}
