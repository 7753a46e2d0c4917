//! The requests that open a file of a writable folder, which the host may replace at any time.

use fuse_backend_rs::abi::fuse_abi::{OpenOptions, OpenOut};

use crate::nodes::NodeId;
use crate::state::State;

impl State {
    /// A deterministic run's files must not change under it, so it is spared the two round trips.
    pub(super) fn follows_opens(&self) -> bool {
        !self.attributes.is_deterministic()
    }

    /// Holds the file until the guest releases it.
    pub(super) fn open(&mut self, id: NodeId, flags: u32) -> nix::Result<OpenOut> {
        if self.follows_opens() {
            // For a file that the host has replaced this gives ESTALE, and the guest opens the new one.
            let found = match self.descriptors.is_held(id) {
                true => self.find(id)?,
                false => self.find_by_name(id)?,
            };
            self.descriptors.opened(id, found.into_handle());
        }

        // The guest's cache splits a write at a page's end, and the host could append in between.
        // Such a descriptor can be neither read nor mapped, so it needs no cache.
        let mode = flags.cast_signed() & (libc::O_ACCMODE | libc::O_APPEND);
        let mut options = OpenOptions::KEEP_CACHE;
        options.set(
            OpenOptions::DIRECT_IO,
            self.appends_directly && mode == libc::O_WRONLY | libc::O_APPEND,
        );
        Ok(OpenOut {
            open_flags: options.bits(),
            ..OpenOut::default()
        })
    }
}
