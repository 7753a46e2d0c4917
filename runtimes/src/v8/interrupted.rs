//! What is learnt from code that was interrupted, and kept for later frames or walks.

use super::frame::Frame;
use super::heap::Tagged;
use super::lookahead::Outlook;
use super::recent::Recent;

#[derive(Default)]
pub(super) struct Outlooks {
    /// By the address of a builtin, or the fingerprint of optimised code.
    pub at: Recent<Outlook, 4096>,
    /// The blocks in which a search for code has failed.
    pub foreign: Recent<(), 256>,
}

/// The registers of a bytecode's handler, which saves its offset in the frame only before a call.
#[derive(Clone, Copy)]
pub(super) struct Handler {
    pub bytecode: Tagged,
    pub offset: u64,
}

impl Handler {
    /// `None` if the registers hold something else.
    pub fn offset_in(self, frame: &Frame) -> Option<u64> {
        (self.bytecode == frame.bytecode).then_some(self.offset)
    }
}
