//! Why the emulated host could not run. Each message names the cause and, if there is one, the fix.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use images::emulated_host::QemuError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Named(#[from] QemuError),
    #[error(
        "the emulated host needs qemu-system-x86_64, which is not on PATH, and {0}; \
         install qemu-system-x86, or name the program in VMPROF_QEMU"
    )]
    NoQemu(NotFetched),
    #[error("{} does not run; reinstall QEMU", .0.display())]
    BrokenQemu(PathBuf),
    #[error("{0}")]
    CannotSimulate(String),
    #[error(
        "the emulated host cannot simulate counters with the kvm_amd of Linux {0}; update vmprof"
    )]
    UnknownKvm(String),
    #[error("the emulated host has no kernel of its own: {0}")]
    Kernel(images::Error),
    #[error("cannot start {}: {cause}", path.display())]
    Spawn { path: PathBuf, cause: io::Error },
    #[error("the emulated host {how}{log}")]
    Died { how: Death, log: String },
    #[error(transparent)]
    EngineStopped(#[from] protocol::Violation),
    #[error(
        "QEMU was killed for a system call that its sandbox forbids, whose number is in the kernel's \
         audit log; --no-sandbox would allow the call"
    )]
    QemuStopped,
    #[error("cannot run the emulated host: {0}")]
    Io(io::Error),
}

// Not derived, since that would make each a source too, and a chain of causes would say it twice.
impl From<images::Error> for Error {
    fn from(error: images::Error) -> Self {
        Self::Kernel(error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Death {
    #[error("ended early (QEMU's {0})")]
    Exited(ExitStatus),
    #[error("ended early")]
    HungUp,
    #[error("has stopped answering")]
    Silent,
    #[error("sent a malformed call")]
    MalformedCall,
    #[error("did not stop for its snapshot")]
    Unstoppable,
    #[error("does not obey its monitor: {0}")]
    Disobedient(io::Error),
}

/// Why vmprof has no QEMU of its own.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NotFetched {
    #[error(transparent)]
    Failed(Arc<images::Error>),
    /// As an earlier run noted it in the cache.
    #[error("{0}")]
    FailedLately(String),
}

impl From<images::Error> for NotFetched {
    fn from(error: images::Error) -> Self {
        Self::Failed(error.into())
    }
}
