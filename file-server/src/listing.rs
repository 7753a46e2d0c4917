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

use crate::Deterministic;
use crate::nodes::NodeId;
use crate::tree::{Access, Found, Identity};
use crate::wire::{Name, errno};

const RECENT_LISTINGS: usize = 8;
pub const DOT_POSITION: u64 = 1;
pub const DOT_DOT_POSITION: u64 = 2;

/// Names with their positions, in order.
type Listing = Arc<[(u64, OsString)]>;

#[derive(Clone, Default)]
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
    pub(super) fn of(&mut self, id: NodeId, folder: &Found, from: u64) -> nix::Result<Listing> {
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

    pub(super) fn leaves_out(&self, folder: &Found, name: Name, entry: &Found) -> bool {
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
