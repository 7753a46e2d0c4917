//! Steps out of user frames that no table describes exactly. Each result is checked before use.

use super::Arrival;
use super::code::Calls;
use super::step::UserFrame;
use super::user::UserWalk;
use super::user_code::{is_after_clone, is_within_signal_return, look_ahead};
use crate::registers::number::{RAX, RBP};
use crate::table::rule::{Rule, Standard};
use crate::{End, Process, VirtAddr};

impl<P: Process> UserWalk<'_, P> {
    /// Applies `rule` only if it leads to a return address that follows a call.
    pub fn try_rule(&mut self, frame: &mut UserFrame, rule: &Standard) -> bool {
        let mut caller = *frame;
        caller.apply(rule, self.process).is_ok() && self.accept(frame, caller)
    }

    fn accept(&mut self, frame: &mut UserFrame, caller: UserFrame) -> bool {
        let own = self.mapping;
        let holds = self.resolve(caller.ip(), Arrival::Call).is_ok();
        if holds {
            *frame = caller;
        } else {
            self.mapping = own;
        }
        holds
    }

    /// Applies the rule that the process has published for generated code, if it holds.
    fn try_published_rule(&mut self, frame: &mut UserFrame, arrival: Arrival) -> Option<()> {
        let (number, offset) = self.process.published_table(arrival.site(frame.ip()))?;
        let (table, mut caller) = (self.process.table(number)?, *frame);
        match table.rule(offset) {
            Rule::Standard(rule) => caller.apply(&rule, self.process),
            Rule::General {
                position, count, ..
            } => caller.apply_general(table.stored(position), count, self.process),
            _ => return None,
        }
        .ok()?;
        self.accept(frame, caller).then_some(())
    }

    pub fn step_without_table(
        &mut self,
        frame: &mut UserFrame,
        arrival: Arrival,
    ) -> Result<Arrival, End> {
        if self.mapping.table.is_none() && self.try_published_rule(frame, arrival).is_some() {
            return Ok(Arrival::Call);
        }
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
            if frame.register(RAX, self.process) == Ok(0) && is_after_clone(self.process, ip) {
                return Err(End::Complete);
            }
        }
        let (callee, own) = (*frame, self.mapping);
        let is_own = self.follow_frame_pointer(frame);
        if is_own == Some(true) {
            return Ok(Arrival::Call);
        }
        // .NET's small optimised methods keep no frame, but their way out shows where the caller is.
        if arrival == Arrival::Call && own.table.is_none() {
            let (mut caller, by_pointer) = (callee, std::mem::replace(&mut self.mapping, own));
            if look_ahead(self.process, callee.ip(), Calls::Passed)
                .is_some_and(|rule| self.try_rule(&mut caller, &rule))
            {
                *frame = caller;
                return Ok(Arrival::Call);
            }
            self.mapping = by_pointer;
        }
        self.may_have_skipped = true;
        is_own.map(|_| Arrival::Call).ok_or(End::NoUnwindInfo)
    }

    /// If that leads to a caller, says whether the pointer was the frame's own.
    fn follow_frame_pointer(&mut self, frame: &mut UserFrame) -> Option<bool> {
        let pointer = VirtAddr(frame.register(RBP, self.process).ok()?);
        let (callee, own) = (*frame, self.mapping);
        let holds = self.is_further_up(frame.sp(), pointer)
            && self.try_rule(frame, &Standard::BY_FRAME_POINTER);
        holds.then(|| {
            self.may_have_skipped || self.owns_frame_pointer(&callee, own, pointer, frame.ip())
        })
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
}
