//! Watches each sampled sleep for whatever ends it.

use std::num::NonZeroU32;

use guest_walker::{End, Options, Registers, Sleeper, TaskState, VirtAddr};

use crate::tracer::Tracer;
use crate::{CpuState, Machine, Mode, SampleHeader};

const INTERRUPT: [u8; 16] = *b"[interrupt]\0\0\0\0\0";
/// Enough to see an interrupt's entry, however few frames are kept.
const LEAST_DEPTH: usize = 64;

impl<M: Machine> Tracer<'_, M> {
    /// Gives the number that the sleep's samples and its waker share.
    pub fn watch(&self, sleeper: &Sleeper) -> Option<NonZeroU32> {
        let shared = self.shared;
        (shared.plan().wakeups).filter(|_| sleeper.state != TaskState::Runnable)?;
        let flag = shared.hooks.get()?.detours.watch_flag(sleeper.task.tid);
        let mut watches = shared.watches.lock();
        match watches.sleeps.get(&flag) {
            Some((known, number)) if known.is_same_sleep(sleeper) => Some(*number),
            _ => {
                let number = NonZeroU32::new(watches.numbered.checked_add(1)?)?;
                watches.numbered = number.get();
                watches.sleeps.insert(flag, (*sleeper, number));
                shared.machine.write(flag, &[1]);
                Some(number)
            }
        }
    }

    /// The number of the sleep that a vCPU at `try_to_wake_up` is about to end.
    fn ended_sleep(&self, registers: &Registers) -> Option<NonZeroU32> {
        let (shared, machine) = (self.shared, &self.shared.machine);
        let woken = (self.walker).task_at(machine, VirtAddr(registers.rdi))?;
        let flag = shared.hooks.get()?.detours.watch_flag(woken.tid);
        let mut watches = shared.watches.lock();
        let &(sleeper, number) = watches.sleeps.get(&flag)?;
        let ends = self.walker.is_waking(machine, registers, &sleeper);
        let now = || self.walker.sleeper_at(machine, sleeper.task.address());
        if ends || !now().is_some_and(|now| now.is_same_sleep(&sleeper)) {
            watches.sleeps.remove(&flag);
            machine.write(flag, &[0]);
        }
        ends.then_some(number)
    }

    /// Walks the stack of a waker, and gives its header. An interrupt is not the thread's that it met.
    pub fn describe_waker(&mut self, cpu: u8, state: &CpuState) -> Option<SampleHeader> {
        let sleep = self.ended_sleep(&state.registers)?;
        let depth = self.shared.plan().depth;
        let options = Options {
            depth: depth.max(LEAST_DEPTH),
            guest_user: true,
        };
        let task = self.walker.task(&self.shared.machine, &state.registers);
        let mut header = self.header(state, cpu, task.as_ref(), false);
        self.walk(state, options);
        if let Some(own) = self.walker.interrupt_depth(&self.stack.frames) {
            self.stack.cut(own);
            (self.stack.end, self.stack.has_unreadable) = (End::Complete, false);
            header = SampleHeader {
                cpu,
                process_name: INTERRUPT,
                thread_name: INTERRUPT,
                ..SampleHeader::default()
            };
        }
        if self.stack.frames.len() > depth {
            self.stack.cut(depth);
        }
        Some(SampleHeader {
            mode: Mode::Waker,
            sleep: sleep.get(),
            ..header
        })
    }
}
