//! How a driver's notifications reach a device's own thread.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

/// An eventfd. In a machine KVM rings it, so that the vCPU need not return to user space.
#[derive(Clone)]
pub struct Doorbell(Arc<Shared>);

struct Shared {
    /// A failure is told when the device is attached.
    event: io::Result<EventFd>,
    is_unplugged: AtomicBool,
}

impl Doorbell {
    pub(super) fn new() -> Self {
        let event = EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK);
        Self(Arc::new(Shared {
            is_unplugged: event.is_err().into(),
            event,
        }))
    }

    pub(crate) fn event(&self) -> io::Result<&EventFd> {
        (self.0.event.as_ref()).map_err(|error| io::Error::other(error.to_string()))
    }

    pub(super) fn ring(&self) {
        // A counter too full to take this wakes the thread anyway.
        let _ = self.event().and_then(|event| event.write(1));
    }

    pub(super) fn unplug(&self) {
        self.0.is_unplugged.store(true, SeqCst);
        self.ring();
    }

    pub(super) fn is_unplugged(&self) -> bool {
        self.0.is_unplugged.load(SeqCst)
    }

    /// Returns once it has rung or `other` can be read, and says whether that can.
    pub(super) fn wait(&self, other: Option<BorrowedFd>) -> bool {
        let Ok(event) = self.event() else {
            return false;
        };
        let descriptors = [event.as_raw_fd(), other.map_or(-1, |it| it.as_raw_fd())];
        let mut watched = descriptors.map(|fd| libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        });
        // SAFETY: the call writes only to these two entries. If it fails, neither is marked.
        unsafe { libc::poll(watched.as_mut_ptr(), 2, -1) };
        if watched[0].revents != 0 {
            let _ = event.read();
        }
        watched[1].revents != 0
    }
}
