//! What the kernel says of a process, a file and itself, beside stacks.

use super::Walker;
use crate::linux::{GuestProcess, TaskRef};
use crate::{Modules, PAGE_SIZE, PhysAddr, PhysicalMemory, ProcessFacts, Task, VirtAddr};

impl Walker {
    /// `None` during an exec, when they are neither the old program's nor the new one's.
    pub fn process_facts<M: PhysicalMemory + ?Sized>(
        &mut self,
        memory: &M,
        task: &Task,
        modules: &mut dyn Modules,
    ) -> Option<ProcessFacts> {
        let view = self.kernel.booted_view(memory)?;
        let thread = TaskRef::at(&view, task.address).filter(|it| !it.is_in_execve())?;
        let leader = TaskRef::at(&view, thread.pointer(thread.layout.group_leader)?)?;
        let argv = thread.address_space().and_then(|mm| {
            GuestProcess::new(Some(thread), mm, &mut self.caches.files, modules)?.arguments()
        });
        Some(ProcessFacts {
            parent_pid: leader.parent_pid()?,
            argv: argv.unwrap_or_default(),
            cgroup: leader.cgroup(),
        })
    }

    /// As [`PageSource::read_page`](crate::PageSource::read_page), by that source's origin.
    pub fn read_cached_page<M: PhysicalMemory + ?Sized>(
        &self,
        memory: &M,
        origin: VirtAddr,
        index: u64,
        into: &mut [u8; PAGE_SIZE],
    ) -> Option<()> {
        memory.read(
            self.kernel
                .booted_view(memory)?
                .cached_page(origin, index)?,
            into,
        )
    }

    /// Whether the kernel has `at` in its map of all memory.
    pub fn is_ram<M: PhysicalMemory + ?Sized>(&self, memory: &M, at: PhysAddr) -> bool {
        (self.kernel.booted_view(memory)).is_some_and(|view| view.maps_directly(at))
    }

    /// Changes when the guest boots again, as far as can be told. `None` if the kernel has not been
    /// [located](Self::locate), or is gone.
    pub fn boot_mark<M: PhysicalMemory + ?Sized>(&self, memory: &M) -> Option<u64> {
        self.kernel.is_in_place(memory).then_some(())?;
        let start_of_init = self.kernel.booted_view(memory).and_then(|view| {
            let first = TaskRef::first(&view)?;
            let init = first.pointer(first.layout.tasks)?.minus(first.layout.tasks);
            view.u64(init.plus(first.layout.start_time))
        });
        Some(start_of_init.unwrap_or(0))
    }
}
