//! Plans detours, and finds what they count with.

use std::sync::Arc;

use super::Walker;
use crate::detour::{Detours, Hook, HookError};
use crate::image::hooks::COUNTDOWNS;
use crate::linux::TaskRef;
use crate::{PhysAddr, PhysicalMemory, Registers, Sleeper};

impl Walker {
    /// `Ok(None)` until the kernel has started its scheduler, by when it has patched itself for its CPU.
    /// The caller makes the [`Detours::writes`], and has every walker [`follow`](Self::follow) them.
    pub fn plan_detours<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        hooks: &[Hook],
    ) -> Result<Option<Detours>, HookError> {
        let state = self.kernel.tables().facts.hooks.system_state;
        let state = state.ok_or(HookError::NoRoom)?;
        (self.kernel.booted_view(memory))
            .filter(|view| view.u32(view.slid(state)).is_some_and(|state| state > 0))
            .map(|view| Detours::plan(&view, hooks))
            .transpose()
    }

    /// From now on, stacks and code are given as they would be without `detours`.
    pub fn follow(&mut self, detours: Arc<Detours>) {
        self.caches.detours = Some(detours);
    }

    /// Where a stopped vCPU has one of its countdowns, an `i64`.
    pub fn countdown<M: PhysicalMemory + ?Sized>(
        &mut self,
        memory: &M,
        registers: &Registers,
        number: u8,
    ) -> Option<PhysAddr> {
        let view = self.kernel.booted_view(memory)?;
        let first = view.tables.facts.hooks.countdowns;
        let first = view.per_cpu(self.cpu.numbered_base(&view, registers)?, first?);
        view.translate(first.plus(8 * (number % COUNTDOWNS)))
    }

    /// For a vCPU at the start of `try_to_wake_up`: whether that will end the sleep of `sleeper`.
    pub fn is_waking<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        registers: &Registers,
        sleeper: &Sleeper,
    ) -> bool {
        let states = || {
            let view = self.kernel.booted_view(memory)?;
            let task = TaskRef::at(&view, sleeper.task.address)?;
            task.u32(task.layout.state)
                .filter(|_| task.is_still(sleeper))
        };
        registers.rdi == sleeper.task.address.0
            && states().is_some_and(|states| u64::from(states) & registers.rsi != 0)
    }
}
