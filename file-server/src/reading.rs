//! The requests that change nothing: finding files, and reading their metadata and data.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use fuse_backend_rs::abi::fuse_abi::{AttrOut, EntryOut, Kstatfs, ReadIn};
use nix::errno::Errno;
use nix::fcntl::readlinkat;
use nix::sys::statvfs::fstatvfs;

use crate::attributes::empty_folder;
use crate::nodes::{Link, NodeId};
use crate::state::State;
use crate::tree::{Access, Found};
use crate::wire::{MAX_TRANSFER, Name, Reply, errno};

impl State {
    /// The host file behind a node, provided that it is still the same file.
    pub(super) fn find(&self, id: NodeId) -> nix::Result<Found> {
        self.find_by_name(id).or_else(|failure| {
            let kept = self.descriptors.any(id).ok_or(failure)?;
            let found = Found::new(kept.try_clone().map_err(errno)?)?;
            // The host may have moved a folder out of the tree. One that is deleted stays empty.
            let may_lead_out = found.metadata.is_dir() && found.metadata.nlink() > 0;
            if may_lead_out {
                Err(failure)
            } else {
                Ok(found)
            }
        })
    }

    pub(super) fn find_by_name(&self, id: NodeId) -> nix::Result<Found> {
        let node = self.nodes.get(id)?;
        if node.masked {
            return Err(Errno::EACCES);
        }
        let mut failure = Errno::ESTALE;
        for path in self.nodes.paths(id) {
            match self.trees[node.tree].find(&path) {
                Ok(found) if found.identity() == node.identity => return Ok(found),
                // The name leads elsewhere now. ESTALE makes the guest look it up again.
                Ok(_) | Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => {}
                Err(other) => failure = other,
            }
        }
        Err(failure)
    }

    pub(super) fn find_folder(&self, id: NodeId) -> nix::Result<Found> {
        Some(self.find(id)?)
            .filter(|found| found.metadata.is_dir())
            .ok_or(Errno::ENOTDIR)
    }

    pub(super) fn is_writable(&self, id: NodeId) -> bool {
        self.nodes
            .get(id)
            .is_ok_and(|node| self.trees[node.tree].writable)
    }

    pub(super) fn guest_path(&self, id: NodeId) -> nix::Result<PathBuf> {
        let tree = &self.trees[self.nodes.get(id)?.tree];
        Ok(tree
            .guest_path
            .join(self.nodes.display_path(id).ok_or(Errno::ESTALE)?))
    }

    /// A regular file, open for its data.
    pub(super) fn data(&mut self, id: NodeId, access: Access) -> nix::Result<Arc<File>> {
        let writable = self.is_writable(id);
        if access == Access::ReadWrite && !writable {
            return Err(Errno::EROFS);
        }
        if let Some(file) = self.descriptors.recent(id, access) {
            return Ok(file);
        }
        let found = self.find(id)?;
        let file = if writable {
            found.open_as_owner(access)?
        } else {
            found.open(access)?
        };
        Ok(self.descriptors.keep(id, access, file))
    }

    pub(super) fn lookup(&mut self, parent: NodeId, name: Name) -> nix::Result<EntryOut> {
        let entry = match self.look_in(parent, name) {
            // Node 0 lets the guest cache the absence: search paths are mostly misses.
            Err(Errno::ENOENT) => EntryOut {
                entry_valid: self.attributes.cache_seconds(self.is_writable(parent)),
                ..EntryOut::default()
            },
            entry => entry?,
        };
        self.nodes.remember(NodeId(entry.nodeid));
        let (mode, size) = (entry.attr.mode.to_le_bytes(), entry.attr.size.to_le_bytes());
        self.note_input(parent, &[name.get().as_bytes(), &mode, &size]);
        Ok(entry)
    }

    fn look_in(&mut self, parent: NodeId, name: Name) -> nix::Result<EntryOut> {
        if parent == NodeId::SHELF {
            let top = self.nodes.on_shelf(name).ok_or(Errno::ENOENT)?;
            // The guest unmounts whatever is mounted from an entry that fails to revalidate.
            let entry_valid = self.attributes.cache_seconds(false);
            return Ok(EntryOut {
                entry_valid,
                ..entry_of(top, self.get_attributes(top)?)
            });
        }
        if self.nodes.get(parent)?.masked {
            return Err(Errno::ENOENT);
        }
        let found = self.hidden.child(&self.find_folder(parent)?, name)?;
        self.entry(parent, name, &found)
    }

    /// Gives `found` a node, without counting a reference to it.
    pub(super) fn entry(
        &mut self,
        parent: NodeId,
        name: Name,
        found: &Found,
    ) -> nix::Result<EntryOut> {
        let masked = self.pseudo.holds(found);
        if masked && !found.metadata.is_dir() {
            return Err(Errno::ENOENT);
        }
        let id = self.nodes.intern(Link::new(parent, name), found)?;
        self.nodes.get_mut(id)?.masked = masked;
        Ok(entry_of(id, self.describe(id, (!masked).then_some(found))))
    }

    pub(super) fn get_attributes(&self, id: NodeId) -> nix::Result<AttrOut> {
        if id == NodeId::SHELF || self.nodes.get(id)?.masked {
            return Ok(self.describe(id, None));
        }
        Ok(self.describe(id, Some(&self.find(id)?)))
    }

    pub(super) fn describe(&self, id: NodeId, found: Option<&Found>) -> AttrOut {
        let writable = self.is_writable(id);
        let attr = match found {
            Some(found) => self.attributes.of(id, &found.metadata, writable),
            None => empty_folder(id),
        };
        AttrOut {
            attr,
            attr_valid: self.attributes.cache_seconds(writable),
            ..AttrOut::default()
        }
    }

    pub(super) fn read_link(&mut self, id: NodeId, reply: &mut Reply) -> nix::Result<()> {
        let target = readlinkat(self.find(id)?, "")?;
        self.note_input(id, &[target.as_bytes()]);
        reply.put_bytes(target.as_bytes());
        Ok(())
    }

    pub(super) fn read(
        &mut self,
        id: NodeId,
        request: ReadIn,
        reply: &mut Reply,
    ) -> nix::Result<()> {
        if request.size > MAX_TRANSFER {
            return Err(Errno::EINVAL);
        }
        let file = self.data(id, Access::Read)?;
        reply.put_with(request.size as usize, |buffer| {
            read_fully(&file, buffer, request.offset)
        })?;
        self.note_input(id, &[&request.offset.to_le_bytes(), reply.body()]);
        if !std::mem::replace(&mut self.nodes.get_mut(id)?.was_read, true) {
            self.first_read = Some(id);
        }
        Ok(())
    }

    pub(super) fn file_system_statistics(&self, id: NodeId) -> nix::Result<Kstatfs> {
        const PLENTY: u64 = 1 << 28;
        let mut statistics = Kstatfs {
            blocks: PLENTY,
            bfree: PLENTY,
            bavail: PLENTY,
            files: PLENTY,
            ffree: PLENTY,
            bsize: 4096,
            frsize: 4096,
            namelen: 255,
            ..Kstatfs::default()
        };
        if self.is_writable(id) && !self.attributes.is_deterministic() {
            let host = fstatvfs(self.find(id)?)?;
            statistics.blocks = host.blocks();
            statistics.bfree = host.blocks_free();
            statistics.bavail = host.blocks_available();
            statistics.files = host.files();
            statistics.ffree = host.files_free();
            statistics.frsize =
                u32::try_from(host.fragment_size()).map_err(|_| Errno::EOVERFLOW)?;
            statistics.bsize = statistics.frsize;
        }
        Ok(statistics)
    }
}

pub(super) fn entry_of(id: NodeId, described: AttrOut) -> EntryOut {
    EntryOut {
        nodeid: id.0,
        entry_valid: described.attr_valid,
        attr_valid: described.attr_valid,
        attr: described.attr,
        ..EntryOut::default()
    }
}

/// The guest takes a short read for the end of the file, so one must mean just that.
fn read_fully(file: &File, buffer: &mut [u8], offset: u64) -> nix::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        let position = offset.checked_add(filled as u64).ok_or(Errno::EINVAL)?;
        match file.read_at(&mut buffer[filled..], position).map_err(errno) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(Errno::EINTR) => {}
            Err(other) => return Err(other),
        }
    }
    Ok(filled)
}
