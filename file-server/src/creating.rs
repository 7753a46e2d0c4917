//! The requests that add a file or a name to a writable folder.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;

use fuse_backend_rs::abi::fuse_abi::EntryOut;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::{Mode, SFlag, mkdirat, mknodat};
use nix::unistd::{linkat, symlinkat};

use crate::Owner;
use crate::nodes::{Link, NodeId};
use crate::reading::entry_of;
use crate::state::State;
use crate::tree::Found;
use crate::wire::Name;

/// What to create.
#[derive(Clone, Copy)]
pub enum NewEntry<'a> {
    Folder {
        mode: u32,
    },
    /// A regular file, FIFO or socket, by the type bits of `mode`.
    File {
        mode: u32,
    },
    Symlink {
        target: &'a OsStr,
    },
}

fn passes_on_its_group(folder: &Found) -> bool {
    folder.metadata.mode() & libc::S_ISGID != 0
}

impl State {
    pub(super) fn create(
        &mut self,
        parent: NodeId,
        name: Name,
        new: NewEntry,
        creator: Owner,
    ) -> nix::Result<EntryOut> {
        let folder = self.find_writable(parent)?;
        self.hidden.check_new_name(&folder, name)?;
        let mode = match new {
            NewEntry::Folder { mode } => {
                mkdirat(&folder, name.get(), Mode::S_IRWXU)?;
                Some(if passes_on_its_group(&folder) {
                    mode | libc::S_ISGID
                } else {
                    mode
                })
            }
            NewEntry::File { mode } => {
                let kind = SFlag::from_bits_truncate(mode & libc::S_IFMT);
                if ![SFlag::S_IFREG, SFlag::S_IFIFO, SFlag::S_IFSOCK].contains(&kind) {
                    return Err(Errno::EPERM);
                }
                mknodat(&folder, name.get(), kind, Mode::S_IRUSR | Mode::S_IWUSR, 0)?;
                Some(mode)
            }
            NewEntry::Symlink { target } => {
                symlinkat(target, &folder, name.get()).map(|()| None)?
            }
        };
        let found = folder.child(name)?;
        self.nodes.detach(&Link::new(parent, name));
        self.adopt(parent, &folder, &found, mode, creator)?;
        self.added(parent, &folder, name)
    }

    /// Answers `TMPFILE`.
    pub(super) fn create_unnamed(
        &mut self,
        parent: NodeId,
        mode: u32,
        creator: Owner,
    ) -> nix::Result<EntryOut> {
        let folder = self.find_writable(parent)?;
        if !self.descriptors.has_room() {
            return Err(Errno::EMFILE);
        }
        let found = folder.new_unnamed()?;
        self.adopt(parent, &folder, &found, Some(mode), creator)?;
        let (id, found) = (self.nodes.add_unnamed(parent, &found)?, found.refreshed()?);
        let entry = entry_of(id, self.describe(id, Some(&found)));
        self.nodes.remember(id);
        self.descriptors.keep_deleted(id, found.into_handle());
        Ok(entry)
    }

    /// Gives a file that has just been made in `folder` its owner, mode and time.
    fn adopt(
        &mut self,
        parent: NodeId,
        folder: &Found,
        found: &Found,
        mode: Option<u32>,
        mut owner: Owner,
    ) -> nix::Result<()> {
        // Whatever is known under this identity belongs to a file that the host has deleted.
        self.attributes.deleted(found.identity());
        self.nodes
            .deleted(self.nodes.get(parent)?.tree, found.identity());
        if passes_on_its_group(folder) {
            owner.gid = self.attributes.owner(&folder.metadata, true).gid;
        }
        self.set_owner(found, owner);
        if let Some(mode) = mode {
            // The guest has applied its umask, and the host's must not count. File systems
            // without modes, such as FAT, refuse this.
            found.set_mode(mode).ok();
        }
        self.attributes.modified(found.identity(), None);
        Ok(())
    }

    /// Answers `CREATE`, which unless it is exclusive accepts a file that the host made since the
    /// guest last looked.
    pub(super) fn create_or_open(
        &mut self,
        parent: NodeId,
        name: Name,
        mode: u32,
        flags: i32,
        creator: Owner,
    ) -> nix::Result<EntryOut> {
        let new = NewEntry::File {
            mode: libc::S_IFREG | (mode & !libc::S_IFMT),
        };
        match self.create(parent, name, new, creator) {
            // This makes the guest look the name up again, and check its permissions.
            Err(Errno::EEXIST) if flags & libc::O_EXCL == 0 => Err(Errno::ESTALE),
            created => created,
        }
    }

    pub(super) fn link(&mut self, id: NodeId, parent: NodeId, name: Name) -> nix::Result<EntryOut> {
        let (file, folder) = self.find_writable_pair(id, parent)?;
        self.hidden.check_new_name(&folder, name)?;
        linkat(
            AT_FDCWD,
            &file.alias(),
            &folder,
            name.get(),
            AtFlags::AT_SYMLINK_FOLLOW,
        )?;
        self.nodes.attach(Link::new(parent, name), id);
        self.added(parent, &folder, name)
    }

    fn added(&mut self, parent: NodeId, folder: &Found, name: Name) -> nix::Result<EntryOut> {
        self.attributes.modified(folder.identity(), None);
        let entry = self.entry(parent, name, &folder.child(name)?)?;
        self.nodes.remember(NodeId(entry.nodeid));
        Ok(entry)
    }
}
