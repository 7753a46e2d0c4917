//! The process at the far end of the calls.

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid};

/// A child that does not outlive its handle, nor the thread that started it.
pub struct TiedChild(pub Child);

impl TiedChild {
    /// The caller holds the `inherited` descriptors open until this returns.
    pub fn spawn(command: &mut Command, inherited: Vec<RawFd>) -> io::Result<Self> {
        let parent = getpid();
        let tie_to_parent = move || {
            for &descriptor in &inherited {
                // SAFETY: the caller holds each of them open until the child has started.
                let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
                fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::empty()))?;
            }
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            if getppid() == parent {
                Ok(())
            } else {
                Err(Errno::ESRCH.into())
            }
        };
        // SAFETY: between fork and exec, the closure makes only async-signal-safe system calls.
        unsafe { command.pre_exec(tie_to_parent) }.spawn().map(Self)
    }
}

impl Drop for TiedChild {
    fn drop(&mut self) {
        // It has no state worth a clean shutdown, and may be gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
