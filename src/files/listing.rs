//! Directory listings.
//!
//! Entries come in the order of their names' hashes, and a position in a listing is such a hash. So
//! a listing can be resumed with no open handle, whatever was added or removed meanwhile, and its
//! order does not depend on the host's file system.

use std::collections::{HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use fuse_backend_rs::abi::fuse_abi::{Dirent, EntryOut, ReadIn};

use super::nodes::NodeId;
use super::tree::{Access, Found, Identity};
use super::wire::{Name, Reply, errno};
use super::{Deterministic, MAX_TRANSFER, State};

const RECENT_LISTINGS: usize = 8;
const DOT_POSITION: u64 = 1;
const DOT_DOT_POSITION: u64 = 2;

/// Names with their positions, in order.
type Listing = Arc<[(u64, OsString)]>;

#[derive(Default)]
pub struct Listings {
    recent: VecDeque<(NodeId, Listing)>,
    unlisted: HashSet<(Identity, OsString)>,
    unlisted_magic: Vec<u8>,
}

impl Listings {
    pub fn new(deterministic: Option<&Deterministic>) -> Self {
        let Some(deterministic) = deterministic else {
            return Self::default();
        };
        let locate = |path: &Path| {
            let path = fs::canonicalize(path)
                .or_else(|_| std::path::absolute(path))
                .ok()?;
            let folder = fs::metadata(path.parent()?).ok()?;
            Some((Identity::of(&folder), path.file_name()?.to_owned()))
        };
        Self {
            recent: VecDeque::new(),
            unlisted: deterministic
                .unlisted
                .iter()
                .filter_map(|path| locate(path))
                .collect(),
            unlisted_magic: deterministic.unlisted_magic.clone(),
        }
    }

    /// The folder's names: afresh from the top, else as they were when the listing began.
    fn of(&mut self, id: NodeId, folder: &Found, from: u64) -> nix::Result<Listing> {
        if let Some(index) = self.recent.iter().position(|(node, _)| *node == id) {
            if from > 0 {
                return Ok(Arc::clone(&self.recent[index].1));
            }
            self.recent.remove(index);
        }
        let mut names = vec![(DOT_POSITION, ".".into()), (DOT_DOT_POSITION, "..".into())];
        for entry in fs::read_dir(folder.alias()).map_err(errno)? {
            let name = entry.map_err(errno)?.file_name();
            names.push((position(&name), name));
        }
        names.sort_unstable();
        let listing = Listing::from(names);
        self.recent.truncate(RECENT_LISTINGS - 1);
        self.recent.push_front((id, Arc::clone(&listing)));
        Ok(listing)
    }

    fn leaves_out(&self, folder: &Found, name: Name, entry: &Found) -> bool {
        let starts_with_magic = || {
            let mut start = vec![0; self.unlisted_magic.len()];
            entry
                .open(Access::Read)
                .is_ok_and(|file| file.read_exact_at(&mut start, 0).is_ok())
                && start == self.unlisted_magic
        };
        self.unlisted
            .contains(&(folder.identity(), name.get().to_owned()))
            || (!self.unlisted_magic.is_empty() && starts_with_magic())
    }
}

/// Positive as a file offset, and after the two dots.
fn position(name: &OsStr) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(name.as_bytes());
    (hasher.finish() >> 2) + DOT_DOT_POSITION + 1
}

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

    /// `None` for an entry that is unlisted, or has gone since the listing began.
    fn listed_entry(&mut self, id: NodeId, folder: &Found, name: &OsStr) -> Option<EntryOut> {
        let name = Name::new(name).ok()?;
        let found = folder.child(name).ok()?;
        // The order matters: not even the first bytes of a pseudo file may be read.
        if !self.pseudo.holds(&found) && self.listings.leaves_out(folder, name, &found) {
            return None;
        }
        self.entry(id, name, &found).ok()
    }
}
