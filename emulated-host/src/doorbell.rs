//! The doorbell, with which the engine says that a call is in the window.
//!
//! It is QEMU's stdout: a pipe with room for one packet. The engine writes two bytes. The first
//! fills the pipe and wakes us; QEMU then blocks on the second until we take the first, which we do
//! once the answer is in the window. No instruction runs meanwhile, so a clock that counts
//! instructions cannot tell how long an answer took.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};

pub struct Doorbell {
    bell: PipeReader,
    pub button: PipeWriter,
    rung_before: bool,
    /// The second byte of the last call is yet to be read.
    pub released: bool,
}

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        let (bell, button) = io::pipe()?;
        fcntl(&button, FcntlArg::F_SETPIPE_SZ(1))?;
        fcntl(&button, FcntlArg::F_SETFL(OFlag::O_DIRECT))?;
        Ok(Self {
            bell,
            button,
            rung_before: false,
            released: false,
        })
    }

    /// Whether there is a call, or one comes within `patience_ms`.
    pub fn wait(&mut self, patience_ms: u8) -> io::Result<bool> {
        loop {
            match poll(
                &mut [PollFd::new(self.bell.as_fd(), PollFlags::POLLIN)],
                patience_ms,
            ) {
                Ok(0) | Err(Errno::EINTR) => return Ok(false),
                Err(errno) => return Err(errno.into()),
                Ok(_) if std::mem::take(&mut self.released) => self.bell.read_exact(&mut [0])?,
                Ok(_) => break,
            }
        }
        if !std::mem::replace(&mut self.rung_before, true) {
            // QEMU made the pipe non-blocking, and would sleep 100 µs between its attempts.
            fcntl(&self.button, FcntlArg::F_SETFL(OFlag::O_DIRECT))?;
        }
        Ok(true)
    }

    pub fn release(&mut self) -> io::Result<()> {
        self.released = true;
        self.bell.read_exact(&mut [0])
    }
}
