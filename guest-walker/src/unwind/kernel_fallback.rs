//! Steps out of kernel frames that ORC does not describe, or describes wrongly.

use super::kernel::{KernelWalk, Next, follows_call};
use super::{Arrival, SavedRegisters, code};
use crate::image::Unwinder;
use crate::image::landmarks::TSS_SP2;
use crate::image::orc::{OrcBase, OrcEntry};
use crate::registers::Context;
use crate::registers::number::{RBP, RIP, RSP};
use crate::{PhysicalMemory, VirtAddr};

impl<M: PhysicalMemory + ?Sized> KernelWalk<'_, M> {
    /// The kernel never unwinds from the middle of its entry code, so its tables are not exact
    /// there. Each of their answers is checked, and there are other ways to the saved registers.
    pub(super) fn step_in_entry(
        &self,
        entry: Option<OrcEntry>,
        context: &mut Context,
        arrival: Arrival,
    ) -> Option<Next> {
        let (view, landmarks) = (self.view, &self.view.tables.facts.landmarks);
        let at = view.link_address(context.ip());
        if arrival == Arrival::Interrupted && landmarks.syscall_entry.contains(&at) {
            let user_sp = if landmarks.syscall_on_user_stack.contains(&at) {
                Some(context.sp().0)
            } else {
                (self.per_cpu.zip(landmarks.cpu_tss))
                    .and_then(|(base, tss)| view.u64(view.per_cpu(base, tss).plus(TSS_SP2)))
            };
            return SavedRegisters::of_system_call(context, user_sp.unwrap_or(0)).map(Next::Saved);
        }
        if landmarks
            .exits_to_user
            .iter()
            .any(|exit| exit.contains(&at))
        {
            return Some(Next::Outermost);
        }
        if entry.is_none() && arrival == Arrival::Interrupted {
            if landmarks.nmi_copying.contains(&at) {
                return SavedRegisters::original(view, context).map(Next::Saved);
            }
            let stub = view.pointer(context.sp()).filter(|&stub| {
                landmarks.entry_text.contains(&view.link_address(stub))
                    && self.is_function_start(context.ip())
                    && follows_call(view, stub)
            });
            if let Some(stub) = stub {
                context.set(RIP, stub.0);
                context.set(RSP, context.sp().plus(8u32).0);
                return Some(Next::Caller);
            }
        }
        let mut caller = *context;
        match entry.map(|entry| self.step_by_orc(entry, &mut caller)) {
            Some(Ok(Next::Caller)) if self.is_return_address(caller.ip()) => {
                *context = caller;
                Some(Next::Caller)
            }
            Some(Ok(saved @ Next::Saved(_))) => Some(saved),
            _ => SavedRegisters::search(view, context).map(Next::Saved),
        }
    }

    /// A thunk's caller is at the top of the stack, or under one word of the thunk's own: the
    /// address of its trap for speculation, or the target that replaced that.
    pub(super) fn step_in_thunk(&mut self, context: &mut Context) -> Option<Next> {
        let landmarks = &self.view.tables.facts.landmarks;
        let (slot, address) = [0u32, 8].into_iter().find_map(|distance| {
            let slot = context.sp().plus(distance);
            let address = self.view.pointer(slot)?;
            let is_own = distance == 0 && self.is_function_start(address)
                || landmarks.is_thunk(self.view.link_address(address));
            (!is_own && self.is_return_address(address)).then_some((slot, address))
        })?;
        context.set(RIP, address.0);
        context.set(RSP, slot.plus(8u32).0);
        Some(Next::Caller)
    }

    /// The switch refills the CPU's return predictor by calling itself, in code that is patched in
    /// at boot and that ORC does not describe. Those calls' addresses lie above the pushed words.
    pub(super) fn step_in_switch(&self, pushed: u8, context: &mut Context) -> Option<Next> {
        let (view, landmarks) = (self.view, &self.view.tables.facts.landmarks);
        let is_own = |slot| {
            view.pointer(slot).is_some_and(|word| {
                landmarks
                    .pushed_by_switch(view.link_address(word))
                    .is_some()
            })
        };
        let top = [0u32, 8, 16]
            .into_iter()
            .map(|distance| context.sp().plus(distance))
            .find(|&slot| !is_own(slot))?;
        let slot = top.plus(8 * u32::from(pushed));
        if pushed > 0 {
            context.set(RBP, view.u64(slot.minus(8u32))?);
        }
        context.set(RIP, view.u64(slot)?);
        context.set(RSP, slot.plus(8u32).0);
        Some(Next::Caller)
    }

    /// Before 5.12, the kernel patches in a push and a pop to read or set its flags, and ORC knows of
    /// neither. This gives the true entry between the two.
    pub(super) fn with_flags_on_stack(&self, entry: OrcEntry, at: VirtAddr) -> Option<OrcEntry> {
        const PUSHF_POP_RAX: [u8; 2] = [0x9c, 0x58];
        const PUSH_RDI_POPF: [u8; 2] = [0x57, 0x9d];
        let (view, tables) = (self.view, self.view.tables);
        let Unwinder::Orc(format) = tables.facts.unwinder else {
            return None;
        };
        let is_same_at = |at| tables.orc_entry(view.link_address(at), format) == Some(entry);
        let is_hidden = entry.sp_base == OrcBase::Register(RSP)
            && matches!(view.array(at.minus(1u32))?, PUSHF_POP_RAX | PUSH_RDI_POPF)
            && is_same_at(at.minus(1u32))
            && is_same_at(at.plus(1u32));
        let sp_offset = entry.sp_offset.checked_add(8)?;
        is_hidden.then_some(OrcEntry { sp_offset, ..entry })
    }

    pub(super) fn step_if_frameless(
        &self,
        context: &mut Context,
        arrival: Arrival,
    ) -> Option<Next> {
        if arrival != Arrival::Interrupted {
            return None;
        }
        let frame = code::look_ahead(context.ip(), code::Calls::ProveFrame, |at, into| {
            self.view.read(at, into)
        })?;
        let slot = context.sp().offset(frame.return_address);
        let address = self
            .view
            .pointer(slot)
            .filter(|&address| self.is_return_address(address))?;
        if let Some(offset) = frame.saved_rbp {
            context.set(RBP, self.view.u64(context.sp().offset(offset))?);
        }
        context.set(RIP, address.0);
        context.set(RSP, slot.plus(8u32).0);
        Some(Next::Caller)
    }

    pub(super) fn step_by_frame_pointer(&self, context: &mut Context) -> Option<Next> {
        let frame_pointer = VirtAddr(context.get(RBP)?);
        if frame_pointer.0 == 0 {
            return Some(Next::Outermost);
        }
        // Interrupt entries point RBP one byte into the registers that they saved.
        if frame_pointer.0 & 1 == 1 {
            return SavedRegisters::whole(self.view, frame_pointer.minus(1u32)).map(Next::Saved);
        }
        context.set(RIP, self.view.u64(frame_pointer.plus(8u32))?);
        context.set(RBP, self.view.u64(frame_pointer)?);
        context.set(RSP, frame_pointer.plus(16u32).0);
        Some(Next::Caller)
    }

    fn is_function_start(&self, address: VirtAddr) -> bool {
        let link_address = self.view.link_address(address);
        self.view
            .tables
            .function(link_address)
            .is_some_and(|function| function.start == link_address)
    }

    /// Whether `address` is in or above the kernel's text, and follows a call or starts a task.
    fn is_return_address(&self, address: VirtAddr) -> bool {
        let (facts, link_address) = (&self.view.tables.facts, self.view.link_address(address));
        link_address == facts.landmarks.ret_from_fork.start
            || address >= self.view.slid(facts.image.start) && follows_call(self.view, address)
    }
}
