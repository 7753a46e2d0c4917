//! Steps out of user frames that no table describes exactly. Each result is checked before use.

use super::Arrival;
use super::code::{self, Calls};
use super::step::UserFrame;
use super::user::UserWalk;
use super::user_code::{has_code, is_within_signal_return, look_ahead};
use crate::registers::number::{RAX, RBP, RSP};
use crate::table::rule::{Rule, Standard};
use crate::{End, Process, VirtAddr};

/// `syscall; test rax, rax`, where glibc leaves `clone` without unwind information.
const AFTER_CLONE: &[u8] = &[0x0f, 0x05, 0x48, 0x85, 0xc0];
/// The largest frame that is searched for below a Go frame pointer.
const MAX_GO_FRAME: u32 = 4096;

impl<P: Process> UserWalk<'_, P> {
    /// Applies `rule` only if it leads to a return address that follows a call.
    pub fn try_rule(&mut self, frame: &mut UserFrame, rule: &Standard) -> bool {
        let (mut caller, own) = (*frame, self.mapping);
        let holds = caller.apply(rule, self.process).is_ok()
            && self.resolve(caller.ip(), Arrival::Call).is_ok();
        if holds {
            *frame = caller;
        } else {
            self.mapping = own;
        }
        holds
    }

    pub fn step_without_table(
        &mut self,
        frame: &mut UserFrame,
        arrival: Arrival,
    ) -> Result<Arrival, End> {
        if arrival != Arrival::Call {
            let ip = frame.ip();
            if is_within_signal_return(self.process, ip) {
                return frame
                    .apply_signal_return(self.process)
                    .map(|()| Arrival::Interrupted);
            }
            // Code with a table has been looked at already, when its rule was cached.
            if self.mapping.table.is_none()
                && look_ahead(self.process, ip, Calls::ProveFrame)
                    .is_some_and(|rule| self.try_rule(frame, &rule))
            {
                return Ok(Arrival::Call);
            }
            // A new thread has its parent's registers, but nothing on its stack yet.
            if frame.register(RAX, self.process) == Ok(0)
                && has_code(self.process, ip.minus(2u32), AFTER_CLONE)
            {
                return Err(End::Complete);
            }
        }
        let frame_pointer = VirtAddr(
            frame
                .register(RBP, self.process)
                .map_err(|_| End::NoUnwindInfo)?,
        );
        let holds = self.is_further_up(frame.sp(), frame_pointer)
            && self.try_rule(frame, &Standard::BY_FRAME_POINTER);
        if holds {
            Ok(Arrival::Call)
        } else {
            Err(End::NoUnwindInfo)
        }
    }

    /// Whether `at` could be an older part of the stack that `sp` is in.
    fn is_further_up(&mut self, sp: VirtAddr, at: VirtAddr) -> bool {
        at >= sp
            && at.0.is_multiple_of(8)
            && (at.above(sp) < crate::PAGE_SIZE as u64
                || self
                    .process
                    .mapping(sp)
                    .is_some_and(|stack| stack.contains(at)))
    }

    /// Steps out of a Go function that has no frame of its own and may have changed stacks.
    ///
    /// RBP still points into the caller's frame. Below it lies the one return address that both
    /// follows a call to this function, and gives that frame the size that its table says.
    pub fn leave_go_system_stack(&mut self, frame: &mut UserFrame, entry: u32) -> Result<(), End> {
        let own = self.mapping;
        let frame_pointer = VirtAddr(frame.register(RBP, self.process)?);
        for size in (8..=MAX_GO_FRAME).step_by(8) {
            let Some(value) = self
                .process
                .read_u64(frame_pointer.minus(size))
                .map(VirtAddr)
            else {
                break;
            };
            let fits = own.contains(value)
                && self.resolve(value, Arrival::Call)
                    == Ok(Rule::Go {
                        size,
                        preempts: false,
                    })
                && (self.code_before(value).and_then(code::direct_call_distance))
                    .is_some_and(|distance| own.offset_of(value.offset(distance)) == entry.into());
            if fits {
                return frame.apply(
                    &Standard {
                        base: RBP,
                        offset: 8 - size.cast_signed(),
                        saved: [0; 6],
                    },
                    self.process,
                );
            }
        }
        // It was reached by a jump or a pointer, and has not moved.
        let unmoved = self.try_rule(
            frame,
            &Standard {
                base: RSP,
                offset: 8,
                saved: [0; 6],
            },
        );
        if unmoved {
            Ok(())
        } else {
            Err(End::NoUnwindInfo)
        }
    }
}
