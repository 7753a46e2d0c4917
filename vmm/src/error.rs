//! What can go wrong while building or running a machine.

use std::io;

/// An observer's own failure.
pub type BoxedError = Box<dyn std::error::Error + Send + Sync>;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{call} failed: {cause}")]
    System {
        call: &'static str,
        cause: io::Error,
    },
    #[error("this host's KVM lacks {0}; use Linux 5.10 or later, or `--host emulated`")]
    MissingCapability(&'static str),
    #[error("a machine has 1 to {max} vCPUs here, not {requested}")]
    VcpuCount { requested: u32, max: u32 },
    #[error("cannot allocate {mib} MiB of guest memory: {cause}; lower --memory")]
    Allocation { mib: u64, cause: BoxedError },
    #[error("the kernel and its initramfs do not fit in the guest's memory; raise --memory")]
    TooLittleMemory,
    #[error("cannot load the kernel: {0}")]
    Kernel(BoxedError),
    #[error(
        "the kernel's command line has {length} bytes, and at most {max} fit; shorten --append"
    )]
    CommandLineTooLong { length: usize, max: usize },
    #[error("a machine has at most {0} virtio devices")]
    TooManyDevices(usize),
    #[error("vCPU {vcpu} stopped at {rip:#x} with {exit}")]
    UnexpectedExit { vcpu: u8, rip: u64, exit: String },
    #[error("the thread of vCPU {0} panicked")]
    VcpuPanic(u8),
    #[error("{0}")]
    Observer(BoxedError),
}

/// Names the system call behind an errno.
pub(crate) trait During<T> {
    fn during(self, call: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, call: &'static str) -> Result<T> {
        self.map_err(|cause| Error::System {
            call,
            cause: cause.into(),
        })
    }
}
