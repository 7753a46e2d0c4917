//! Steps from frame to frame, in the kernel and in user code.

mod cache;
pub(crate) mod code;
mod entry;
mod expression;

mod kernel;
mod kernel_fallback;
mod step;
mod user;
mod user_fallback;

pub(crate) use entry::{SavedRegisters, UserEntry};
pub(crate) use kernel::{KernelRules, KernelWalk};
pub use user::{Mapping, Process, UserUnwinder};

use crate::{End, Frame, VirtAddr};

/// How control came to leave a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// It was stopped before the instruction at its address.
    Interrupted,
    /// By the system call just before its address.
    SystemCall,
    /// By a call just before its address, which is still to be checked.
    Call,
}

impl Arrival {
    /// An address within the instruction that the frame is at. A call may be the last
    /// instruction of its function.
    fn site(self, address: VirtAddr) -> VirtAddr {
        address.minus(self != Self::Interrupted)
    }
}

/// Adds a frame, unless there are `depth` already.
#[inline]
pub(crate) fn push(frames: &mut Vec<Frame>, depth: usize, frame: Frame) -> Result<(), End> {
    if frames.len() >= depth {
        return Err(End::DepthLimit);
    }
    frames.push(frame);
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Position {
    ip: VirtAddr,
    sp: VirtAddr,
}

/// Notices a walk that goes round in a circle.
///
/// Callers lie at higher addresses, except where the code changed stacks, which is rare.
#[derive(Default)]
struct Progress {
    steps_back: u32,
}

impl Progress {
    const MAX_STEPS_BACK: u32 = 64;

    #[inline]
    fn check(&mut self, callee: Position, caller: Position) -> Result<(), End> {
        if caller.sp <= callee.sp {
            self.steps_back += 1;
            if self.steps_back > Self::MAX_STEPS_BACK || callee == caller {
                return Err(End::BadFrame);
            }
        }
        Ok(())
    }
}
