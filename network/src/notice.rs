//! What the user should hear of the network, each once.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::Publication;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Notice {
    #[error(
        "nothing in the guest listens on port {}, so a connection to {} was reset",
        .0.guest_port, .0.host
    )]
    NobodyListens(Publication),
    #[error("the guest has {0} connections, which is the limit, so new ones wait or are refused")]
    TooManyConnections(usize),
    #[error("the network lacks descriptors, so new connections wait or fail; raise `ulimit -n`")]
    TooFewDescriptors,
}

/// All that have come up, and how many of them have been taken.
#[derive(Clone, Default)]
pub struct Notices(Arc<Mutex<(Vec<Notice>, usize)>>);

impl Notices {
    pub fn post(&self, notice: Notice) {
        let (all, _) = &mut *self.0.lock();
        if !all.contains(&notice) {
            all.push(notice);
        }
    }

    /// Posts a notice if `error` is the host's lack and not the peer's refusal.
    pub fn check(&self, error: &std::io::Error) {
        if error.raw_os_error() == Some(libc::EMFILE) {
            self.post(Notice::TooFewDescriptors);
        }
    }

    pub fn take(&self) -> Vec<Notice> {
        let (all, taken) = &mut *self.0.lock();
        all[std::mem::replace(taken, all.len())..].to_vec()
    }
}
