//! The requests that list a folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use fuse_backend_rs::abi::fuse_abi::{Dirent, EntryOut, ReadIn};

use crate::listing::{DOT_DOT_POSITION, DOT_POSITION};
use crate::nodes::NodeId;
use crate::state::State;
use crate::tree::Found;
use crate::wire::{MAX_TRANSFER, Name, Reply};

impl State {
    /// Answers `READDIR`, or with `plus` `READDIRPLUS`, which also looks each entry up.
    pub(super) fn list(
        &mut self,
        id: NodeId,
        request: ReadIn,
        plus: bool,
        reply: &mut Reply,
    ) -> nix::Result<()> {
        if id == NodeId::SHELF || self.nodes.get(id)?.masked {
            return Ok(());
        }
        let folder = self.find_folder(id)?;
        let listing = self.listings.of(id, &folder, request.offset)?;
        let first = listing.partition_point(|(position, _)| *position <= request.offset);
        let room = request.size.min(MAX_TRANSFER) as usize;
        for (position, name) in &listing[first..] {
            let padded_name = name.len().next_multiple_of(size_of::<u64>());
            let lookup_size = if plus { size_of::<EntryOut>() } else { 0 };
            if reply.body().len() + lookup_size + size_of::<Dirent>() + padded_name > room {
                break;
            }
            let (inode, mode, entry) = match *position {
                DOT_POSITION => (id, libc::S_IFDIR, EntryOut::default()),
                DOT_DOT_POSITION => (self.nodes.parent(id), libc::S_IFDIR, EntryOut::default()),
                _ => match self.listed_entry(id, &folder, name) {
                    Some(entry) => (NodeId(entry.nodeid), entry.attr.mode, entry),
                    None => continue,
                },
            };
            if plus {
                self.nodes.remember(NodeId(entry.nodeid));
                reply.put(entry);
            }
            reply.put(Dirent {
                ino: inode.0,
                off: *position,
                namelen: u32::try_from(name.len()).expect("a checked name is short"),
                type_: (mode & libc::S_IFMT) >> libc::S_IFMT.trailing_zeros(),
            });
            reply.put_bytes(name.as_bytes());
            reply.put_bytes(&[0; size_of::<u64>()][..padded_name - name.len()]);
            self.note_input(id, &[name.as_bytes()]);
        }
        Ok(())
    }

    /// `None` for an entry that is hidden or unlisted, or has gone since the listing began.
    fn listed_entry(&mut self, id: NodeId, folder: &Found, name: &OsStr) -> Option<EntryOut> {
        let name = Name::new(name).ok()?;
        let found = self.hidden.child(folder, name).ok()?;
        // The order matters: not even the first bytes of a pseudo file may be read.
        if !self.pseudo.holds(&found) && self.listings.leaves_out(folder, name, &found) {
            return None;
        }
        self.entry(id, name, &found).ok()
    }
}
