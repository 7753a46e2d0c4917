//! What a thread waits for.

use serde::{Deserialize, Serialize};

use crate::{ModuleId, VirtAddr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Wait {
    Futex,
    Pipe,
    Socket,
    Poll,
    Timer,
    Child,
    Disk,
    PageFault,
    KernelLock,
    Stopped,
    /// It could run, and has no CPU.
    RunQueue,
    Other,
}

impl Wait {
    /// In the order of `Wait as u8`.
    pub const ALL: &[Self] = &[
        Self::Futex,
        Self::Pipe,
        Self::Socket,
        Self::Poll,
        Self::Timer,
        Self::Child,
        Self::Disk,
        Self::PageFault,
        Self::KernelLock,
        Self::Stopped,
        Self::RunQueue,
        Self::Other,
    ];

    /// The name that recordings and reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Futex => "futex",
            Self::Pipe => "pipe",
            Self::Socket => "socket",
            Self::Poll => "poll",
            Self::Timer => "timer",
            Self::Child => "child",
            Self::Disk => "disk",
            Self::PageFault => "page-fault",
            Self::KernelLock => "kernel-lock",
            Self::Stopped => "stopped",
            Self::RunQueue => "run-queue",
            Self::Other => "other",
        }
    }
}

/// The thing that a thread waits on, or the memory that it has touched. It is filled in place, so as
/// not to allocate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Object {
    /// A path, a socket's addresses, or a kind of memory such as `[heap]`. Empty if unknown.
    pub name: Vec<u8>,
    pub address: Option<VirtAddr>,
    /// If that is among a program's variables: the program, and the offset that it has or, past the
    /// file's data, would have.
    pub variable: Option<(ModuleId, u64)>,
}

impl Object {
    pub fn clear(&mut self) {
        self.name.clear();
        (self.address, self.variable) = (None, None);
    }
}
