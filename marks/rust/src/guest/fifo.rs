//! The FIFO through which the guest's agent takes marks.

use std::fs::File;
use std::io::Write;
use std::mem::{self, ManuallyDrop};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::syscall::has_unread_bytes;

const PATH: &str = "/dev/vmprof-mark";
const POLL_INTERVAL: Duration = Duration::from_micros(50);
const PATIENCE: Duration = Duration::from_secs(2);

const ABSENT: RawFd = -1;
const UNOPENED: RawFd = -2;
static DESCRIPTOR: AtomicI32 = AtomicI32::new(UNOPENED);

#[inline(always)]
pub fn is_present() -> bool {
    let descriptor = DESCRIPTOR.load(Ordering::Acquire);
    descriptor >= 0 || (descriptor == UNOPENED && open() >= 0)
}

/// Returns once the host has the mark.
pub fn send(mark: &str) {
    if is_present() {
        // SAFETY: `open` published a descriptor that it gave up, and nothing closes it.
        let fifo = unsafe { File::from_raw_fd(DESCRIPTOR.load(Ordering::Acquire)) };
        relay(&ManuallyDrop::new(fifo), &format!("--waits {mark}\n"));
    }
}

/// Takes no lock, which a fork could leave held. Threads that race all open, and one wins.
#[cold]
fn open() -> RawFd {
    let fifo = File::options().write(true).open(PATH).ok();
    if let Some(fifo) = &fifo {
        // This turns counting on.
        relay(fifo, "--waits\n");
    }
    let ours = fifo.as_ref().map_or(ABSENT, File::as_raw_fd);
    match DESCRIPTOR.compare_exchange(UNOPENED, ours, Ordering::AcqRel, Ordering::Acquire) {
        Ok(_) => {
            mem::forget(fifo);
            ours
        }
        Err(winner) => winner,
    }
}

/// The agent relays what it has read before it reads again. So once it has taken the line, and
/// then an empty one, the host has the mark.
fn relay(mut fifo: &File, line: &str) {
    for text in [line, "\n"] {
        // A lost mark is no reason to fail the program.
        if fifo.write_all(text.as_bytes()).is_err() {
            return;
        }
        let deadline = Instant::now() + PATIENCE;
        while has_unread_bytes(fifo) && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL);
        }
    }
}
