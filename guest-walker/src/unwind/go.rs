//! Steps out of Go's frames, and from its system stack to the goroutine that it is working for.

use super::step::UserFrame;
use super::user::UserWalk;
use super::{Arrival, code};
use crate::registers::number::{RAX, RBP};
use crate::table::rule::{GoLayout, GoRole, GoScheduler, GoSlot, Rule, Standard};
use crate::{End, Process, VirtAddr};

/// The largest frame that is searched for below a Go frame pointer.
const MAX_GO_FRAME: u32 = 4096;

impl<P: Process> UserWalk<'_, P> {
    /// Steps out of a Go function that is on the stack on which it was called.
    pub fn leave_go_frame(
        &mut self,
        frame: &mut UserFrame,
        size: u32,
        role: GoRole,
        arrival: Arrival,
    ) -> Result<Arrival, End> {
        if role == GoRole::HasCloned && frame.register(RAX, self.process) == Ok(0) {
            return Err(End::Complete);
        }
        self.has_passed_go_scheduler |= role == GoRole::Schedules;
        frame.apply_go(size, arrival, self.process)?;
        Ok(if role == GoRole::Preempts {
            Arrival::Interrupted
        } else {
            Arrival::Call
        })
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
                && matches!(self.resolve(value, Arrival::Call), Ok(Rule::Go { size: its, .. }) if its == size)
                && self.called_before(value) == Some(entry);
            if fits {
                let rule = Standard {
                    base: RBP,
                    offset: 8 - size.cast_signed(),
                    saved: [0; 6],
                };
                return frame.apply(&rule, self.process);
            }
        }
        Err(End::NoUnwindInfo)
    }

    /// Steps out of `mcall` or `morestack`, to where the thread's goroutine called it.
    ///
    /// `copystack` moves the saved RSP only once the copy is whole, so that always leads to a stack.
    pub fn leave_go_scheduler(
        &mut self,
        frame: &mut UserFrame,
        position: u32,
        arrival: Arrival,
    ) -> Result<(), End> {
        // Whichever goroutine the thread has now, it is not the one that made this call.
        if self.has_passed_go_scheduler {
            return Err(End::Complete);
        }
        let table = (self.mapping.table).and_then(|number| self.process.table(number));
        let stored = table.ok_or(End::BadFrame)?.stored(position);
        let scheduler: GoScheduler = postcard::from_bytes(stored).map_err(|_| End::BadFrame)?;
        let layout = scheduler.layout.ok_or(End::NoUnwindInfo)?;
        let goroutine = self.goroutine(&layout)?.ok_or(End::Complete)?;
        // A switch of coroutines hands the thread to another goroutine without the scheduler.
        if scheduler.passes_goroutine
            && arrival == Arrival::Call
            && self.pointer_at(frame.sp())? != goroutine
        {
            return Err(End::Complete);
        }
        let ip = self.pointer_at(goroutine.plus(layout.pc))?;
        let sp = self.pointer_at(goroutine.plus(layout.sp))?;
        let callee = self.mapping.contains(ip).then(|| self.called_before(ip));
        match callee.flatten() {
            Some(callee) if callee == scheduler.entry || Some(callee) == scheduler.stub => {
                *frame = UserFrame::at(ip, sp);
                Ok(())
            }
            _ => Err(End::NoUnwindInfo),
        }
    }

    /// The goroutine that the thread holds, unless it has dropped it.
    fn goroutine(&self, layout: &GoLayout) -> Result<Option<VirtAddr>, End> {
        let offset = match layout.slot {
            GoSlot::At(offset) => offset,
            GoSlot::AtOffsetIn(word) => {
                let at = (self.mapping.start.minus(self.mapping.file_offset)).plus(word);
                self.pointer_at(at)?.0.cast_signed()
            }
        };
        let thread_pointer = self.process.thread_pointer().ok_or(End::NoUnwindInfo)?;
        let running = self.pointer_at(thread_pointer.offset(offset))?;
        let thread = self.pointer_at(running.plus(layout.thread))?;
        let goroutine = self.pointer_at(thread.plus(layout.goroutine))?;
        // The goroutine lets go of its thread first.
        let is_held = goroutine.0 != 0 && self.pointer_at(goroutine.plus(layout.thread))? == thread;
        Ok(is_held.then_some(goroutine))
    }

    fn pointer_at(&self, at: VirtAddr) -> Result<VirtAddr, End> {
        self.process
            .read_word(at)
            .map(VirtAddr)
            .ok_or(End::Unmapped)
    }

    /// The file offset that a direct call just before `address`, in the current mapping, goes to.
    fn called_before(&self, address: VirtAddr) -> Option<u32> {
        let distance = code::direct_call_distance(self.code_before(address)?)?;
        self.mapping
            .offset_of(address.offset(distance))
            .try_into()
            .ok()
    }
}
