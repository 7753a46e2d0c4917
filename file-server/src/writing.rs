//! The requests that change what is in a writable folder. Each starts from [`State::find_writable`] or
//! [`State::data`], which refuse every other tree.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use fuse_backend_rs::abi::fuse_abi::{
    AttrOut, FallocateIn, SetattrIn, SetattrValid, WriteIn, WriteOut,
};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, FallocateFlags, RenameFlags, fallocate, renameat2};
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, fchownat, unlinkat};
use rustix::io::{ReadWriteFlags, pwritev2};

use crate::Owner;
use crate::nodes::{Link, NodeId};
use crate::state::State;
use crate::tree::{Access, Found, SET_ID_BITS};
use crate::wire::{Name, errno};

fn append(file: &File, data: &[u8]) -> io::Result<usize> {
    Ok(pwritev2(
        file,
        &[IoSlice::new(data)],
        0,
        ReadWriteFlags::APPEND,
    )?)
}

impl State {
    pub(super) fn find_writable(&self, id: NodeId) -> nix::Result<Found> {
        if self.is_writable(id) {
            self.find(id)
        } else {
            Err(Errno::EROFS)
        }
    }

    /// Two nodes of one writable tree, as a rename or a hard link needs.
    pub(super) fn find_writable_pair(
        &self,
        from: NodeId,
        to: NodeId,
    ) -> nix::Result<(Found, Found)> {
        let pair = (self.find_writable(from)?, self.find_writable(to)?);
        let same_tree = self.nodes.get(from)?.tree == self.nodes.get(to)?.tree;
        if same_tree {
            Ok(pair)
        } else {
            Err(Errno::EXDEV)
        }
    }

    pub(super) fn remove(
        &mut self,
        parent: NodeId,
        name: Name,
        how: UnlinkatFlags,
    ) -> nix::Result<()> {
        let folder = self.find_writable(parent)?;
        let victim = self.hidden.child(&folder, name)?;
        unlinkat(&folder, name.get(), how)?;
        self.attributes.modified(folder.identity(), None);
        self.removed(parent, name, victim)
    }

    /// Notes that `victim` has lost a name. The guest may still have it open.
    fn removed(&mut self, parent: NodeId, name: Name, victim: Found) -> nix::Result<()> {
        let identity = victim.identity();
        let was_last_name = victim.metadata.is_dir() || victim.metadata.nlink() <= 1;
        let mut is_held = false;
        if let Some(id) = self.nodes.detach(&Link::new(parent, name))
            && self.nodes.is_remembered(id)
            && self.nodes.get(id)?.identity == identity
        {
            self.descriptors.keep_deleted(id, victim.into_handle());
            is_held = self.descriptors.is_held(id);
        }
        if was_last_name {
            self.nodes.deleted(self.nodes.get(parent)?.tree, identity);
            // One that is held keeps its time and owner until the guest forgets it.
            if !is_held {
                self.attributes.deleted(identity);
            }
        }
        Ok(())
    }

    pub(super) fn rename(
        &mut self,
        (old_parent, old_name): (NodeId, Name),
        (new_parent, new_name): (NodeId, Name),
        flags: u32,
    ) -> nix::Result<()> {
        // The third flag, RENAME_WHITEOUT, would make a device node.
        let allowed = RenameFlags::RENAME_NOREPLACE | RenameFlags::RENAME_EXCHANGE;
        let flags = RenameFlags::from_bits(flags).filter(|&flags| allowed.contains(flags));
        let flags = flags.ok_or(Errno::EINVAL)?;
        let (old_folder, new_folder) = self.find_writable_pair(old_parent, new_parent)?;
        let source = self.hidden.child(&old_folder, old_name)?.identity();
        self.hidden.check_new_name(&new_folder, new_name)?;
        let target = new_folder.child(new_name).ok();
        renameat2(
            &old_folder,
            old_name.get(),
            &new_folder,
            new_name.get(),
            flags,
        )?;
        if target
            .as_ref()
            .is_some_and(|target| target.identity() == source)
        {
            return Ok(());
        }
        self.attributes.modified(old_folder.identity(), None);
        self.attributes.modified(new_folder.identity(), None);

        let (old, new) = (
            Link::new(old_parent, old_name),
            Link::new(new_parent, new_name),
        );
        let moved = self.nodes.detach(&old);
        if flags.contains(RenameFlags::RENAME_EXCHANGE) {
            if let Some(other) = self.nodes.detach(&new) {
                self.nodes.attach(old, other);
            }
        } else if let Some(victim) = target {
            self.removed(new_parent, new_name, victim)?;
        }
        if let Some(moved) = moved {
            self.nodes.attach(new, moved);
        }
        Ok(())
    }

    pub(super) fn write(
        &mut self,
        id: NodeId,
        request: WriteIn,
        data: &[u8],
    ) -> nix::Result<WriteOut> {
        let file = self.data(id, Access::ReadWrite)?;
        // The guest's offset is where it last saw the end. Pages of a mapping come with no flags.
        let written = if request.flags.cast_signed() & libc::O_APPEND != 0 {
            append(&file, data)
        } else {
            file.write_at(data, request.offset)
        };
        let size = u32::try_from(written.map_err(errno)?).map_err(|_| Errno::EIO)?;
        self.attributes.modified(self.nodes.get(id)?.identity, None);
        Ok(WriteOut { size, padding: 0 })
    }

    pub(super) fn allocate(&mut self, id: NodeId, request: FallocateIn) -> nix::Result<()> {
        let mode =
            FallocateFlags::from_bits(request.mode.cast_signed()).ok_or(Errno::EOPNOTSUPP)?;
        let file = self.data(id, Access::ReadWrite)?;
        fallocate(
            &*file,
            mode,
            request.offset.cast_signed(),
            request.length.cast_signed(),
        )?;
        self.attributes.modified(self.nodes.get(id)?.identity, None);
        Ok(())
    }

    pub(super) fn sync(&mut self, id: NodeId) -> nix::Result<()> {
        if !self.is_writable(id) {
            return Ok(());
        }
        let synced = if self.nodes.get(id)?.identity.kind == libc::S_IFDIR {
            File::open(self.find_folder(id)?.alias()).and_then(|folder| folder.sync_all())
        } else {
            self.data(id, Access::Read)?.sync_all()
        };
        synced.map_err(errno)
    }

    pub(super) fn set_attributes(
        &mut self,
        id: NodeId,
        request: SetattrIn,
    ) -> nix::Result<AttrOut> {
        let valid = SetattrValid::from_bits_truncate(request.valid);
        let changed_owner = |old: Owner| Owner {
            uid: if valid.contains(SetattrValid::UID) {
                request.uid
            } else {
                old.uid
            },
            gid: if valid.contains(SetattrValid::GID) {
                request.gid
            } else {
                old.gid
            },
        };
        if id == NodeId::SHELF {
            // Only the agent can look a user up in the guest's root. This is how it tells us.
            self.attributes.writable_owner = changed_owner(self.attributes.writable_owner);
            return self.get_attributes(id);
        }
        let found = self.find_writable(id)?;
        if valid.contains(SetattrValid::SIZE) {
            self.data(id, Access::ReadWrite)?
                .set_len(request.size)
                .map_err(errno)?;
            self.attributes.modified(found.identity(), None);
        }
        if valid.intersects(SetattrValid::UID | SetattrValid::GID) {
            self.set_owner(
                &found,
                changed_owner(self.attributes.owner(&found.metadata, true)),
            );
        }
        if valid.contains(SetattrValid::MODE) {
            found.set_mode(request.mode)?;
        }
        if valid.intersects(SetattrValid::ATIME | SetattrValid::MTIME) {
            self.set_times(&found, valid, &request)?;
        }
        Ok(self.describe(id, Some(&found.refreshed()?)))
    }

    /// Gives the file to `owner` on the host if we may, and else only in the guest's view.
    pub(super) fn set_owner(&mut self, found: &Found, owner: Owner) {
        let mode = found.metadata.mode();
        let (uid, gid) = (Some(owner.uid.into()), Some(owner.gid.into()));
        let given = self.attributes.can_give_files_away()
            // The host's kernel leaves set-group-ID alone unless the group may execute the file.
            && (mode & SET_ID_BITS == 0 || found.set_mode(mode).is_ok())
            && fchownat(found, "", uid, gid, AtFlags::AT_EMPTY_PATH).is_ok();
        self.attributes.pretend_owner(found.identity(), None);
        if !given && self.attributes.owner(&found.metadata, true) != owner {
            self.attributes.pretend_owner(found.identity(), Some(owner));
        }
    }

    fn set_times(
        &mut self,
        found: &Found,
        valid: SetattrValid,
        request: &SetattrIn,
    ) -> nix::Result<()> {
        let time = |given, now, seconds: u64, nanoseconds: u32| {
            if !valid.contains(given) {
                TimeSpec::UTIME_OMIT
            } else if valid.contains(now) {
                TimeSpec::UTIME_NOW
            } else {
                TimeSpec::new(seconds.cast_signed(), nanoseconds.into())
            }
        };
        let accessed = time(
            SetattrValid::ATIME,
            SetattrValid::ATIME_NOW,
            request.atime,
            request.atimensec,
        );
        let modified = time(
            SetattrValid::MTIME,
            SetattrValid::MTIME_NOW,
            request.mtime,
            request.mtimensec,
        );
        utimensat(
            AT_FDCWD,
            &found.alias(),
            &accessed,
            &modified,
            UtimensatFlags::FollowSymlink,
        )?;
        if valid.contains(SetattrValid::MTIME) {
            let chosen = Duration::from_secs(request.mtime)
                .saturating_add(Duration::from_nanos(request.mtimensec.into()));
            let chosen = (!valid.contains(SetattrValid::MTIME_NOW)).then_some(chosen);
            self.attributes.modified(found.identity(), chosen);
        }
        Ok(())
    }
}
