//! The few descriptors that outlive a request: files in use, and deleted files still open.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};

use crate::nodes::NodeId;
use crate::tree::Access;

const RECENT_FILES: usize = 64;

pub struct Descriptors {
    /// Opened for data, the last used first.
    recent: VecDeque<(NodeId, Access, Arc<File>)>,
    /// All that keeps a deleted file alive until the guest forgets it.
    deleted: HashMap<NodeId, File>,
    most_deleted: usize,
}

impl Descriptors {
    pub fn new() -> Self {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        Self {
            recent: VecDeque::new(),
            deleted: HashMap::new(),
            // The guest must not be able to use up the descriptors that vmprof itself needs.
            most_deleted: usize::try_from(limit / 2).unwrap_or(usize::MAX),
        }
    }

    pub fn recent(&mut self, id: NodeId, needed: Access) -> Option<Arc<File>> {
        let suits = |access| access == needed || access == Access::ReadWrite;
        let index = self
            .recent
            .iter()
            .position(|&(node, access, _)| node == id && suits(access))?;
        let (_, access, file) = self.recent.remove(index)?;
        self.recent.push_front((id, access, Arc::clone(&file)));
        Some(file)
    }

    pub fn keep(&mut self, id: NodeId, access: Access, file: File) -> Arc<File> {
        let file = Arc::new(file);
        self.recent.retain(|&(node, ..)| node != id);
        self.recent.truncate(RECENT_FILES - 1);
        self.recent.push_front((id, access, Arc::clone(&file)));
        file
    }

    pub fn keep_deleted(&mut self, id: NodeId, handle: File) {
        if self.deleted.len() < self.most_deleted {
            self.deleted.insert(id, handle);
        }
    }

    /// Any descriptor of a node that no path leads to.
    pub fn any(&self, id: NodeId) -> Option<&File> {
        let recent = || {
            self.recent
                .iter()
                .find(|(node, ..)| *node == id)
                .map(|(.., file)| &**file)
        };
        self.deleted.get(&id).or_else(recent)
    }

    pub fn close(&mut self, id: NodeId) {
        self.deleted.remove(&id);
        self.recent.retain(|&(node, ..)| node != id);
    }
}
