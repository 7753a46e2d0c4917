//! The server as its caller sees it.

use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;

use parking_lot::Mutex;
use sha2::Digest;

use crate::lagging_time::LaggingTime;
use crate::nodes::NodeId;
use crate::state::State;
use crate::{Error, Options, Share, tree};

type FirstRead = dyn Fn(u64, File, PathBuf) + Send + Sync;

pub struct FileServer {
    state: Mutex<State>,
    on_first_read: OnceLock<Box<FirstRead>>,
}

impl FileServer {
    pub fn new(options: Options) -> Result<Self, Error> {
        Ok(Self {
            state: Mutex::new(State::new(options)?),
            on_first_read: OnceLock::new(),
        })
    }

    /// A server that goes on from this one's state, without its callback. It opens nothing, so a
    /// fuzzer can have a new one for each input.
    pub fn duplicate(&self) -> Self {
        Self {
            state: Mutex::new(self.state.lock().clone()),
            on_first_read: OnceLock::new(),
        }
    }

    /// Calls `callback` with the inode number, the file and its path in the guest when the guest
    /// first reads a regular file. The guest waits meanwhile. The first callback stands.
    pub fn on_first_read(&self, callback: impl Fn(u64, File, PathBuf) + Send + Sync + 'static) {
        self.on_first_read.get_or_init(|| Box::new(callback));
    }

    /// Dates the guest's changes by the guest's clock, which falls behind the host's.
    pub fn follow_lagging_clock(&self) {
        self.state.lock().attributes.lagging_time = Some(LaggingTime::default());
    }

    /// The guest has just been given the host's date, at this time on the engine's clock.
    pub fn guest_clock_is_set(&self, engine_ns: u64) {
        if let Some(time) = &mut self.state.lock().attributes.lagging_time {
            time.synchronise(engine_ns);
        }
    }

    /// When the next request was made.
    pub fn set_engine_time(&self, engine_ns: u64) {
        if let Some(time) = &mut self.state.lock().attributes.lagging_time {
            time.engine_ns = engine_ns;
        }
    }

    /// Replaces `reply` with the answer to `request`. It stays empty for a request that has no
    /// answer, such as `FORGET`.
    pub fn handle(&self, share: Share, request: &[u8], reply: &mut Vec<u8>) {
        let first_read = {
            let mut state = self.state.lock();
            state.answer(share, request, reply);
            state.first_read.take()
        };
        let Some(NodeId(inode)) = first_read else {
            return;
        };
        tracing::debug!(
            "the guest reads {:?}",
            self.state
                .lock()
                .guest_path(NodeId(inode))
                .unwrap_or_default()
        );
        if let Some(callback) = self.on_first_read.get()
            && let Some((file, path)) = self.file(inode)
        {
            callback(inode, file, path);
        }
    }

    /// The regular file that has this inode number in the guest, and its path there.
    pub fn file(&self, inode: u64) -> Option<(File, PathBuf)> {
        let mut state = self.state.lock();
        let opened = (state.find(NodeId(inode))).and_then(|found| found.open(tree::Access::Read));
        let file = opened.map_err(|errno| state.note_failure(errno)).ok()?;
        Some((file, state.guest_path(NodeId(inode)).ok()?))
    }

    /// The last failure for too many open files, or for too large a file.
    pub fn limit_reached(&self) -> Option<std::io::Error> {
        self.state.lock().limit_reached.map(Into::into)
    }

    /// In a deterministic run, a SHA-256 of the names, sizes and contents that the guest has read.
    pub fn inputs_digest(&self) -> Option<[u8; 32]> {
        self.state
            .lock()
            .inputs
            .clone()
            .map(|inputs| inputs.finalize().into())
    }
}
