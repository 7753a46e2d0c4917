//! What a walk gives: frames, and the reason why there are no more.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Names a piece of code: a file, the vDSO, a kernel module or a BPF program.
///
/// The caller of a walk chooses these, through [`Modules`](crate::Modules), from
/// [`ModuleId::FIRST_FREE`] up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ModuleId(pub u32);

impl ModuleId {
    /// Code that belongs to nothing the walker could find.
    pub const UNKNOWN: Self = Self(0);
    /// The kernel image.
    pub const KERNEL: Self = Self(1);
    /// Executable user memory with no file behind it: JIT code.
    pub const ANONYMOUS: Self = Self(2);
    /// The lowest id that is not reserved.
    pub const FIRST_FREE: Self = Self(3);
}

/// One frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The virtual address in the guest.
    pub address: u64,
    /// The same place within `module`: the offset in a file or the vDSO, the link address in the
    /// kernel, the distance from the base of a kernel module or BPF program, else `address`.
    /// See also [`Walker::with_mapping_offsets`](crate::Walker::with_mapping_offsets).
    pub offset: u64,
    pub module: ModuleId,
    pub kernel: bool,
    /// The address is that of the instruction after a call or system call, so the byte before
    /// it is the one to look up.
    pub is_return_address: bool,
}

impl Frame {
    /// An instruction that was about to run, in no known code.
    pub fn unknown(at: crate::VirtAddr, kernel: bool) -> Self {
        Self {
            address: at.0,
            offset: at.0,
            module: ModuleId::UNKNOWN,
            kernel,
            is_return_address: false,
        }
    }
}

/// Why a walk stopped. Whatever the reason, the frames before it stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum End {
    /// The outermost frame that was asked for was reached.
    Complete,
    /// There were more frames than asked for.
    DepthLimit,
    /// The stack or the code is not in the guest's memory.
    Unmapped,
    /// No table covers the last frame, and its frame pointer did not hold up.
    NoUnwindInfo,
    /// The table led to an address that no call can have left there.
    BadReturnAddress,
    /// The table needs a register that is lost, or leads in a circle.
    BadFrame,
    /// The kernel stack belongs to the task being switched to, not to the current one.
    ContextSwitch,
    /// The kernel does not describe its tasks, so user mappings cannot be found.
    NoTaskInfo,
    /// The code is not 64-bit code.
    Not64Bit,
}

impl End {
    /// The name that recordings and reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::DepthLimit => "depth-limit",
            Self::Unmapped => "unmapped",
            Self::NoUnwindInfo => "no-unwind-info",
            Self::BadReturnAddress => "bad-return-address",
            Self::BadFrame => "bad-frame",
            Self::ContextSwitch => "context-switch",
            Self::NoTaskInfo => "no-task-info",
            Self::Not64Bit => "not-64-bit",
        }
    }

    /// Every reason, in the order of `End as u8`.
    pub const ALL: [Self; 9] = [
        Self::Complete,
        Self::DepthLimit,
        Self::Unmapped,
        Self::NoUnwindInfo,
        Self::BadReturnAddress,
        Self::BadFrame,
        Self::ContextSwitch,
        Self::NoTaskInfo,
        Self::Not64Bit,
    ];
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
