//! A process that restores the vCPUs' pages if this one is killed.

use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;

use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork};

use crate::run_page::RunPage;

pub struct Guardian {
    pid: Pid,
    /// The guardian acts when this closes.
    lifeline: Option<PipeWriter>,
}

impl Guardian {
    pub fn start<'a>(pages: impl Iterator<Item = &'a RunPage>) -> io::Result<Self> {
        let pages = Vec::from_iter(pages);
        let (reader, lifeline) = io::pipe()?;
        // SAFETY: the child must share the pages and outlive us, with no program to run. It makes only
        // system calls and atomic changes, and exits without unwinding.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(Self {
                pid: child,
                lifeline: Some(lifeline),
            }),
            // SAFETY: the same. `byte` is as long as the read.
            ForkResult::Child => unsafe {
                // Neither a signal to the process group nor `pkill vmprof` is meant for it.
                libc::setsid();
                libc::prctl(libc::PR_SET_NAME, c"attach-guardian".as_ptr());
                libc::dup2(reader.as_raw_fd(), 0);
                libc::close(lifeline.as_raw_fd());
                libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0);
                let mut byte = 0u8;
                while libc::read(0, (&raw mut byte).cast(), 1) < 0 {}
                pages.iter().for_each(|page| page.restore());
                libc::_exit(0)
            },
        }
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        self.lifeline = None;
        let _ = waitpid(self.pid, None);
    }
}
