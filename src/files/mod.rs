//! Serves host folders to the guest, by answering the FUSE requests of its two virtio-fs devices.
//!
//! The guest's kernel is not trusted. A request names a file by a number from [`nodes`], and
//! [`tree`] turns that into a descriptor that cannot lie outside the shared folder.
//!
//! Round trips are what a guest waits for, so the server keeps no state for an open file and tells
//! the guest to send no `OPEN`, `FLUSH` or `RELEASE` at all.

#![allow(unexpected_cfgs, reason = "cargo-fuzz sets `fuzzing`")]

mod attributes;
mod descriptors;
mod dispatch;
mod lagging_time;
mod listing;
mod nodes;
mod reading;
#[cfg(any(test, fuzzing))]
pub mod simulation;
#[cfg(test)]
mod tests;
mod tree;
mod wire;
mod writing;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use sha2::{Digest, Sha256};

use attributes::Attributes;
pub use attributes::Owner;
use descriptors::Descriptors;
use lagging_time::LaggingTime;
use listing::Listings;
use nodes::{NodeId, Nodes};
use tree::{PseudoFileSystems, Tree};

/// The most file data in one request or reply. Headers add less than a page.
pub const MAX_TRANSFER: u32 = 1 << 20;

/// Which of the guest's virtio-fs devices a request came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// [`agent::protocol::ROOT_TAG`]
    Root,
    /// [`agent::protocol::WRITABLE_TAG`]
    Writable,
}

/// What the guest is given.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The read-only root tree. A guest that boots from a disk has none.
    pub root: Option<PathBuf>,
    pub writable: Vec<Folder>,
    /// The guest kernel's modules, read-only.
    pub modules: Option<Folder>,
    /// Unless vmprof runs as root, the caller's files in `root` appear to belong to this owner.
    pub root_owner: Owner,
    /// The same for the `writable` folders, until the agent names the command's user.
    pub writable_owner: Owner,
    pub deterministic: Option<Deterministic>,
}

#[derive(Clone, Debug)]
pub struct Folder {
    pub host: PathBuf,
    /// Where the guest mounts it.
    pub guest: PathBuf,
}

/// Keeps from the guest what changes on the host from one run to the next.
///
/// Unlisted files are only left out of directory listings. A workload that names one gets it.
#[derive(Clone, Debug, Default)]
pub struct Deterministic {
    /// The guest's wall clock at boot, which stands in for the host's timestamps.
    pub wall_clock_ns: u64,
    /// This run's outputs, which need not exist yet.
    pub unlisted: Vec<PathBuf>,
    /// Files that start with these bytes are unlisted too: recordings of earlier runs.
    pub unlisted_magic: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot share {} with the guest: {cause}", .path.display())]
    Open { path: PathBuf, cause: io::Error },
    #[error("cannot share {} with the guest: /proc, /sys and /dev are never shared", .0.display())]
    PseudoFileSystem(PathBuf),
    #[error("sharing files needs openat2 (Linux 5.6 or later) and a mounted /proc: {0}")]
    Unsupported(io::Error),
}

type FirstRead = dyn Fn(u64, File, PathBuf) + Send + Sync;

pub struct FileServer {
    state: Mutex<State>,
    on_first_read: Option<Box<FirstRead>>,
}

impl FileServer {
    pub fn new(options: Options) -> Result<Self, Error> {
        Ok(Self {
            state: Mutex::new(State::new(options)?),
            on_first_read: None,
        })
    }

    /// Calls `callback` with the inode number, the file and its path in the guest when the guest
    /// first reads a regular file. The guest waits meanwhile.
    pub fn on_first_read(&mut self, callback: impl Fn(u64, File, PathBuf) + Send + Sync + 'static) {
        self.on_first_read = Some(Box::new(callback));
    }

    /// Dates the guest's changes by the guest's clock, which falls behind the host's.
    pub fn follow_lagging_clock(&mut self) {
        self.state().attributes.lagging_time = Some(LaggingTime::default());
    }

    /// The guest has just been given the host's date, at this time on the engine's clock.
    pub fn guest_clock_is_set(&self, engine_ns: u64) {
        if let Some(time) = &mut self.state().attributes.lagging_time {
            time.synchronise(engine_ns);
        }
    }

    /// When the next request was made.
    pub fn set_engine_time(&self, engine_ns: u64) {
        if let Some(time) = &mut self.state().attributes.lagging_time {
            time.engine_ns = engine_ns;
        }
    }

    /// Replaces `reply` with the answer to `request`. It stays empty for a request that has no
    /// answer, such as `FORGET`.
    pub fn handle(&self, share: Share, request: &[u8], reply: &mut Vec<u8>) {
        let first_read = {
            let mut state = self.state();
            state.answer(share, request, reply);
            state.first_read.take()
        };
        if let (Some(NodeId(inode)), Some(callback)) = (first_read, &self.on_first_read)
            && let Some((file, path)) = self.file(inode)
        {
            callback(inode, file, path);
        }
    }

    /// The regular file that has this inode number in the guest, and its path there.
    pub fn file(&self, inode: u64) -> Option<(File, PathBuf)> {
        let state = self.state();
        let found = state.find(NodeId(inode)).ok()?;
        let file = found.open(tree::Access::Read).ok()?;
        Some((file, state.guest_path(NodeId(inode)).ok()?))
    }

    /// In a deterministic run, a SHA-256 of the names, sizes and contents that the guest has read.
    pub fn inputs_digest(&self) -> Option<[u8; 32]> {
        self.state()
            .inputs
            .clone()
            .map(|inputs| inputs.finalize().into())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct State {
    trees: Vec<Tree>,
    pseudo: PseudoFileSystems,
    nodes: Nodes,
    attributes: Attributes,
    descriptors: Descriptors,
    listings: Listings,
    inputs: Option<Sha256>,
    /// Set by the request that reads a file for the first time.
    first_read: Option<NodeId>,
}

impl State {
    fn new(options: Options) -> Result<Self, Error> {
        let mut state = Self {
            trees: Vec::new(),
            pseudo: PseudoFileSystems::of_host(),
            nodes: Nodes::new(),
            attributes: Attributes::new(&options),
            descriptors: Descriptors::new(),
            listings: Listings::new(options.deterministic.as_ref()),
            inputs: options.deterministic.is_some().then(Sha256::new),
            first_read: None,
        };
        if let Some(host) = options.root {
            state.share(
                None,
                Folder {
                    host,
                    guest: "/".into(),
                },
                false,
            )?;
        }
        for (index, folder) in options.writable.into_iter().enumerate() {
            state.share(Some(&index.to_string()), folder, true)?;
        }
        if let Some(folder) = options.modules {
            state.share(Some(agent::protocol::MODULES_ENTRY), folder, false)?;
        }
        Ok(state)
    }

    /// Adds a tree: as `entry` of the writable share's top folder, or else as the root share.
    fn share(&mut self, entry: Option<&str>, folder: Folder, writable: bool) -> Result<(), Error> {
        let (tree, top) = Tree::open(folder, writable, &mut self.pseudo)?;
        self.nodes.add_top(entry, self.trees.len(), &top);
        self.trees.push(tree);
        Ok(())
    }

    /// Adds something that the guest has learnt to the inputs' digest.
    fn note_input(&mut self, node: NodeId, parts: &[&[u8]]) {
        if let Some(inputs) = &mut self.inputs {
            inputs.update(node.0.to_le_bytes());
            for part in parts {
                inputs.update(part.len().to_le_bytes());
                inputs.update(part);
            }
        }
    }
}
