//! All that the server remembers, which one request has to itself.

use nix::errno::Errno;
use sha2::{Digest, Sha256};

use crate::attributes::Attributes;
use crate::descriptors::Descriptors;
use crate::hidden::Hidden;
use crate::listing::Listings;
use crate::nodes::{NodeId, Nodes};
use crate::tree::{PseudoFileSystems, Tree};
use crate::{Error, Folder, Options};

#[derive(Clone)]
pub struct State {
    pub trees: Vec<Tree>,
    pub pseudo: PseudoFileSystems,
    pub hidden: Hidden,
    pub nodes: Nodes,
    pub attributes: Attributes,
    pub descriptors: Descriptors,
    pub listings: Listings,
    pub inputs: Option<Sha256>,
    /// Set by the request that reads a file for the first time.
    pub first_read: Option<NodeId>,
    /// Whether an append may bypass the guest's cache.
    pub appends_directly: bool,
    /// The last failure that came of a limit on this process.
    pub limit_reached: Option<Errno>,
}

impl State {
    pub fn new(options: Options) -> Result<Self, Error> {
        let mut state = Self {
            trees: Vec::new(),
            pseudo: PseudoFileSystems::of_host(),
            hidden: Hidden::new(&options.hidden)?,
            nodes: Nodes::new(),
            attributes: Attributes::new(&options),
            descriptors: Descriptors::new(),
            listings: Listings::new(options.deterministic.as_ref()),
            inputs: options.deterministic.is_some().then(Sha256::new),
            first_read: None,
            appends_directly: false,
            limit_reached: None,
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

    pub fn note_failure(&mut self, errno: Errno) {
        if matches!(errno, Errno::EMFILE | Errno::EFBIG) {
            self.limit_reached = Some(errno);
        }
    }

    /// Adds something that the guest has learnt to the inputs' digest.
    pub fn note_input(&mut self, node: NodeId, parts: &[&[u8]]) {
        if let Some(inputs) = &mut self.inputs {
            inputs.update(node.0.to_le_bytes());
            for part in parts {
                inputs.update(part.len().to_le_bytes());
                inputs.update(part);
            }
        }
    }
}
