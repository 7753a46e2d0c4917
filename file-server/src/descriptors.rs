//! The descriptors that outlive a request: files in use, and files that must outlive their names.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};

use crate::nodes::NodeId;
use crate::tree::Access;

const RECENT_FILES: usize = 64;

#[derive(Clone)]
pub struct Descriptors {
    /// Opened for data, the last used first.
    recent: VecDeque<(NodeId, Access, Arc<File>)>,
    most_recent: usize,
    /// All that keeps a file alive if its names go.
    held: HashMap<NodeId, Held>,
    most_held: usize,
}

#[derive(Clone)]
struct Held {
    handle: Arc<File>,
    opens: u64,
    /// The guest took its name, and may use it until it forgets the node.
    is_deleted: bool,
}

impl Descriptors {
    pub fn new() -> Self {
        // The guest must not be able to use up the descriptors that vmprof itself needs.
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        let limit = usize::try_from(limit).unwrap_or(usize::MAX);
        Self {
            recent: VecDeque::new(),
            most_recent: (limit / 8).clamp(1, RECENT_FILES),
            held: HashMap::new(),
            most_held: limit / 2,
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
        self.recent.truncate(self.most_recent - 1);
        self.recent.push_front((id, access, Arc::clone(&file)));
        file
    }

    pub fn has_room(&self) -> bool {
        self.held.len() < self.most_held
    }

    pub fn is_held(&self, id: NodeId) -> bool {
        self.held.contains_key(&id)
    }

    /// `None` past the limit, where a file lasts only as long as its name.
    fn hold(&mut self, id: NodeId, handle: File) -> Option<&mut Held> {
        (self.has_room() || self.is_held(id)).then(|| {
            self.held.entry(id).or_insert(Held {
                handle: handle.into(),
                opens: 0,
                is_deleted: false,
            })
        })
    }

    pub fn keep_deleted(&mut self, id: NodeId, handle: File) {
        if let Some(held) = self.hold(id, handle) {
            held.is_deleted = true;
        }
    }

    pub fn opened(&mut self, id: NodeId, handle: File) {
        if let Some(held) = self.hold(id, handle) {
            held.opens += 1;
        }
    }

    pub fn released(&mut self, id: NodeId) {
        if let Some(held) = self.held.get_mut(&id) {
            held.opens = held.opens.saturating_sub(1);
            if held.opens == 0 && !held.is_deleted {
                self.held.remove(&id);
            }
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
        self.held.get(&id).map(|held| &*held.handle).or_else(recent)
    }

    /// Gives the file that was held, if one was.
    pub fn close(&mut self, id: NodeId) -> Option<Arc<File>> {
        self.recent.retain(|&(node, ..)| node != id);
        self.held.remove(&id).map(|held| held.handle)
    }
}
