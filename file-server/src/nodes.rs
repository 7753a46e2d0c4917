//! The files that the guest knows by number, and the names that lead to each.
//!
//! A node holds no descriptor, so a guest can walk a tree of any size. Its number is also its inode
//! number in the guest. Numbers are given out in sequence and never reused.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use nix::errno::Errno;

use crate::tree::{Found, Identity};
use crate::wire::Name;

/// Nodes that the guest has forgotten keep their numbers until there are this many in all.
const SWEEP_THRESHOLD: usize = 100_000;
/// Far more inodes than a guest's memory can hold.
const MAX_NODES: usize = 8_000_000;
/// Names remembered for one file. Any that is dropped comes back with its next lookup.
const MAX_LINKS: usize = 16;
/// Folders within folders. It also ends the circle that renames on the host can make of links.
const MAX_DEPTH: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(pub u64);

impl NodeId {
    /// The top of the root share.
    pub const ROOT: Self = Self(1);
    /// The top of the writable share, which exists only here and holds the tops of other trees.
    pub const SHELF: Self = Self(2);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    parent: NodeId,
    name: Arc<OsStr>,
}

impl Link {
    pub fn new(parent: NodeId, name: Name) -> Self {
        Self {
            parent,
            name: name.get().into(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub tree: usize,
    pub identity: Identity,
    /// The mount point of a pseudo file system, shown as an empty folder.
    pub masked: bool,
    pub was_read: bool,
    is_top: bool,
    links: Vec<Link>,
    /// The name it had last, once it has none.
    last_link: Option<Link>,
    /// References that the guest's kernel holds.
    lookups: u64,
}

#[derive(Clone)]
pub struct Nodes {
    nodes: HashMap<NodeId, Node>,
    by_link: HashMap<Link, NodeId>,
    /// Files with several names, by tree.
    hard_linked: HashMap<(usize, Identity), NodeId>,
    shelf: Vec<(String, NodeId)>,
    next: u64,
    sweep_at: usize,
}

impl Nodes {
    pub fn new() -> Self {
        Self {
            nodes: HashMap::new(),
            by_link: HashMap::new(),
            hard_linked: HashMap::new(),
            shelf: Vec::new(),
            next: NodeId::SHELF.0 + 1,
            sweep_at: SWEEP_THRESHOLD,
        }
    }

    /// Adds the top of a tree, on the shelf if it has an `entry` there and else as the root.
    pub fn add_top(&mut self, entry: Option<&str>, tree: usize, top: &Found) {
        let node = Node {
            tree,
            identity: top.identity(),
            is_top: true,
            ..Node::default()
        };
        match entry {
            Some(entry) => {
                let id = self.insert(node);
                self.shelf.push((entry.to_owned(), id));
            }
            None => drop(self.nodes.insert(NodeId::ROOT, node)),
        }
    }

    pub fn on_shelf(&self, name: Name) -> Option<NodeId> {
        self.shelf
            .iter()
            .find(|(entry, _)| name.get() == entry.as_str())
            .map(|&(_, id)| id)
    }

    pub fn get(&self, id: NodeId) -> nix::Result<&Node> {
        self.nodes.get(&id).ok_or(Errno::ESTALE)
    }

    pub fn get_mut(&mut self, id: NodeId) -> nix::Result<&mut Node> {
        self.nodes.get_mut(&id).ok_or(Errno::ESTALE)
    }

    pub fn parent(&self, id: NodeId) -> NodeId {
        self.nodes
            .get(&id)
            .and_then(|node| node.links.last())
            .map_or(id, |link| link.parent)
    }

    /// The node for `found`, which `link` leads to now.
    pub fn intern(&mut self, link: Link, found: &Found) -> nix::Result<NodeId> {
        let tree = self.get(link.parent)?.tree;
        let identity = found.identity();
        let same_file = |id: &NodeId| self.get(*id).is_ok_and(|node| node.identity == identity);
        let several_names = !found.metadata.is_dir() && found.metadata.nlink() > 1;
        let known = (self.by_link.get(&link).copied().filter(same_file)).or_else(|| {
            self.hard_linked
                .get(&(tree, identity))
                .copied()
                .filter(same_file)
        });
        let id = match known {
            Some(id) => id,
            None => self.add(tree, identity)?,
        };
        if several_names {
            self.hard_linked.insert((tree, identity), id);
        }
        self.attach(link, id);
        Ok(id)
    }

    /// The node of a file that was made in `parent` without a name.
    pub fn add_unnamed(&mut self, parent: NodeId, found: &Found) -> nix::Result<NodeId> {
        let id = self.add(self.get(parent)?.tree, found.identity())?;
        // As the guest's kernel shows it.
        let name = OsStr::new(&format!("#{}", id.0)).into();
        self.get_mut(id)?.last_link = Some(Link { parent, name });
        Ok(id)
    }

    fn add(&mut self, tree: usize, identity: Identity) -> nix::Result<NodeId> {
        if self.nodes.len() >= MAX_NODES {
            return Err(Errno::ENFILE);
        }
        Ok(self.insert(Node {
            tree,
            identity,
            ..Node::default()
        }))
    }

    fn insert(&mut self, node: Node) -> NodeId {
        let id = NodeId(self.next);
        self.next += 1;
        self.nodes.insert(id, node);
        id
    }

    /// Makes `link` lead to `id`, and to nothing else.
    pub fn attach(&mut self, link: Link, id: NodeId) {
        if self.by_link.get(&link) == Some(&id) {
            return;
        }
        self.detach(&link);
        let Some(node) = self.nodes.get_mut(&id) else {
            return;
        };
        if node.links.len() == MAX_LINKS {
            self.by_link.remove(&node.links.remove(0));
        }
        node.links.reserve_exact(1);
        node.links.push(link.clone());
        self.by_link.insert(link, id);
    }

    /// Removes a name, and gives the node that it led to.
    pub fn detach(&mut self, link: &Link) -> Option<NodeId> {
        let id = self.by_link.remove(link)?;
        let node = self.nodes.get_mut(&id)?;
        node.links.retain(|other| other != link);
        node.last_link = Some(link.clone());
        Some(id)
    }

    /// Notes that a file has lost its last name, so the host may give its identity to another.
    pub fn deleted(&mut self, tree: usize, identity: Identity) {
        self.hard_linked.remove(&(tree, identity));
    }

    pub fn remember(&mut self, id: NodeId) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.lookups = node.lookups.saturating_add(1);
        }
    }

    /// Drops references, and says whether they were the guest's last.
    pub fn forget(&mut self, id: NodeId, count: u64) -> bool {
        self.nodes.get_mut(&id).is_some_and(|node| {
            node.lookups = node.lookups.saturating_sub(count);
            node.lookups == 0
        })
    }

    pub fn is_remembered(&self, id: NodeId) -> bool {
        self.nodes.get(&id).is_some_and(|node| node.lookups > 0)
    }

    /// Drops the nodes that the guest does not hold, if there are many.
    pub fn sweep(&mut self) {
        if self.nodes.len() < self.sweep_at {
            return;
        }
        self.nodes.retain(|_, node| node.is_top || node.lookups > 0);
        self.by_link.retain(|_, id| self.nodes.contains_key(id));
        self.hard_linked.retain(|_, id| self.nodes.contains_key(id));
        self.sweep_at = SWEEP_THRESHOLD.max(2 * self.nodes.len());
    }

    /// The paths from its tree's top that may lead to a node, newest first.
    pub fn paths(&self, id: NodeId) -> impl Iterator<Item = PathBuf> {
        let node = self.nodes.get(&id);
        let top = node.filter(|node| node.is_top).map(|_| PathBuf::from("."));
        let links = node.into_iter().flat_map(|node| node.links.iter().rev());
        top.into_iter()
            .chain(links.filter_map(|link| self.path_of(link)))
    }

    /// A path to show for a node, even a deleted one.
    pub fn display_path(&self, id: NodeId) -> Option<PathBuf> {
        self.paths(id)
            .next()
            .or_else(|| self.path_of(self.get(id).ok()?.last_link.as_ref()?))
    }

    fn path_of<'a>(&'a self, mut link: &'a Link) -> Option<PathBuf> {
        let mut names = Vec::new();
        for _ in 0..MAX_DEPTH {
            names.push(&*link.name);
            let parent = self.nodes.get(&link.parent)?;
            if parent.is_top {
                return Some(names.into_iter().rev().collect());
            }
            link = parent.links.last()?;
        }
        None
    }
}
