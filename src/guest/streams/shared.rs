//! What the three streams have in common.

use std::io;

use agent::protocol::Stdio;

use crate::config::Capture;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot set up the command's standard streams")]
    Setup(#[from] io::Error),
    #[error("cannot write the command's output: {0}")]
    Write(io::Error),
    #[error("the guest sent more output than it had been given room for")]
    WindowExceeded,
}

#[derive(Clone, Default)]
pub struct Options {
    /// As in the agent's job.
    pub stdio: Stdio,
    /// Do all I/O inside [`super::Workload::receive`], so that its timing cannot reach the guest.
    pub deterministic: bool,
    /// With this, a terminal is not read either: it belongs to the caller.
    pub capture: Option<Capture>,
}

/// Repeats `operation` while it is interrupted, or would block because another process has made
/// the descriptor non-blocking.
pub(super) fn blocking<T>(
    file: &std::fs::File,
    ready: nix::poll::PollFlags,
    mut operation: impl FnMut(&std::fs::File) -> io::Result<T>,
) -> io::Result<T> {
    use nix::poll::{PollFd, PollTimeout, poll};
    use std::os::fd::AsFd;
    loop {
        match operation(file) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                // A failure here shows in the next attempt.
                poll(&mut [PollFd::new(file.as_fd(), ready)], PollTimeout::NONE).ok();
            }
            outcome => return outcome,
        }
    }
}
