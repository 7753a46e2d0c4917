//! How a walk came to a frame, and whether it is getting anywhere.

use crate::{End, Frame, Place, VirtAddr};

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
    pub(super) fn site(self, address: VirtAddr) -> VirtAddr {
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
pub(super) struct Position {
    pub(super) ip: VirtAddr,
    pub(super) sp: VirtAddr,
}

impl Position {
    #[inline]
    pub(super) fn place(self, index: usize) -> Place {
        let Self { ip, sp } = self;
        Place { index, ip, sp }
    }
}

/// Notices a walk that goes round in a circle.
///
/// Callers lie at higher addresses, except where the code changed stacks, which is rare.
#[derive(Default)]
pub(super) struct Progress {
    steps_back: u32,
}

impl Progress {
    const MAX_STEPS_BACK: u32 = 64;

    #[inline]
    pub(super) fn check(&mut self, callee: Position, caller: Position) -> Result<(), End> {
        if caller.sp <= callee.sp {
            self.steps_back += 1;
            if self.steps_back > Self::MAX_STEPS_BACK || callee == caller {
                return Err(End::BadFrame);
            }
        }
        Ok(())
    }
}
