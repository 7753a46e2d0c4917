//! What a task is doing, beside its stack: its system call, its wait, and the memory that it touched.

use super::Walker;
use crate::image::roles::Role;
use crate::linux::{GuestProcess, TaskRef, Waiter};
use crate::{
    CallNumber, Frame, Modules, Object, PhysicalMemory, Registers, Sleeper, Task, VirtAddr, Wait,
};

impl Walker {
    /// The system call that a stopped vCPU is in, which runs `task`.
    pub fn call_number<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        registers: &Registers,
        task: &Task,
    ) -> Option<CallNumber> {
        (!registers.in_user_mode() && !task.kernel_thread).then_some(())?;
        TaskRef::at(&self.kernel.booted_view(memory)?, task.address)?.call_number_at(registers)
    }

    /// Replaces `threads` with the address of every thread's `task_struct`. The guest may be running.
    pub fn threads<M: PhysicalMemory + ?Sized>(&self, memory: &M, threads: &mut Vec<VirtAddr>) {
        threads.clear();
        if let Some(view) = self.kernel.booted_view(memory)
            && let Some(first) = TaskRef::first(&view)
        {
            threads.extend(first.all_threads().map(|task| task.address));
        }
    }

    /// One of those as it is now, if it is off the CPUs.
    pub fn sleeper_at<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        thread: VirtAddr,
    ) -> Option<Sleeper> {
        memory.refresh();
        TaskRef::at(&self.kernel.booted_view(memory)?, thread)?.as_sleeper()
    }

    /// The same, if it is on one.
    pub fn runner_at<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        thread: VirtAddr,
    ) -> Option<Task> {
        let view = self.kernel.booted_view(memory)?;
        let task = TaskRef::at(&view, thread)?;
        task.describe().filter(|_| task.is_on_cpu() == Some(true))
    }

    /// What a sleeper with these `frames` waits for, and in which system call. `None` if it has run
    /// since it was listed.
    pub fn wait<M: PhysicalMemory + ?Sized>(
        &mut self,
        memory: &M,
        sleeper: &Sleeper,
        frames: &[Frame],
        modules: &mut dyn Modules,
        object: &mut Object,
    ) -> Option<(Wait, Option<CallNumber>)> {
        object.clear();
        let view = self.kernel.booted_view(memory)?;
        let task = TaskRef::at(&view, sleeper.task.address)?;
        let (call, files) = (task.call_number(), &mut self.caches.files);
        let waiter = Waiter {
            task,
            files,
            modules,
        };
        let wait = waiter.wait(sleeper.state, call, frames, object);
        memory.refresh();
        task.is_still(sleeper).then_some((wait, call))
    }

    /// Names the mapping that `task`, which is in the kernel, has at an address.
    pub fn describe_memory<M: PhysicalMemory + ?Sized>(
        &mut self,
        memory: &M,
        task: &Task,
        at: VirtAddr,
        modules: &mut dyn Modules,
        object: &mut Object,
    ) -> Option<()> {
        object.clear();
        let view = self.kernel.booted_view(memory)?;
        let task = TaskRef::at(&view, task.address)?;
        let (mm, files) = (task.address_space()?, &mut self.caches.files);
        GuestProcess::new(Some(task), mm, files, modules)?.describe_memory(at, object)
    }

    /// How many of `frames` are an interrupt's own, if the innermost are.
    pub fn interrupt_depth(&self, frames: &[Frame]) -> Option<usize> {
        let tables = self.kernel.tables();
        let mut kernel = frames.iter().take_while(|frame| frame.kernel);
        Some(kernel.position(|it| tables.role_of(it) == Some(Role::EntersInterrupt))? + 1)
    }
}
