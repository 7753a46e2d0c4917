//! Reads a `task_struct`.

use super::KernelView;
use crate::image::layout::TaskLayout;
use crate::{PhysicalMemory, Registers, VirtAddr};

const PF_KTHREAD: u32 = 0x0020_0000;
/// Longer chains of living ancestors than this are taken for cycles.
const MAX_ANCESTORS: usize = 1 << 14;

/// A thread, as it was at the moment of a sample. Ids are those of the root pid namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    /// The process: the kernel's `tgid`. It is 0 for the idle tasks.
    pub pid: u32,
    pub tid: u32,
    /// When the process was forked, on the guest's `CLOCK_MONOTONIC`. It tells reused pids apart.
    pub process_start_ns: u64,
    /// The name of the process's first thread, padded with zeros.
    pub process_name: [u8; 16],
    /// Padded with zeros.
    pub thread_name: [u8; 16],
    pub kernel_thread: bool,
    pub(crate) address: VirtAddr,
}

impl Task {
    /// Where its `task_struct` is.
    pub fn address(&self) -> VirtAddr {
        self.address
    }
}

/// What a thread has asked of the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    pub number: u64,
    /// The first three.
    pub arguments: [u64; 3],
}

/// A task in guest memory.
pub(crate) struct TaskRef<'a, M: ?Sized> {
    pub view: &'a KernelView<'a, M>,
    pub layout: &'a TaskLayout,
    pub address: VirtAddr,
}

impl<M: ?Sized> Clone for TaskRef<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M: ?Sized> Copy for TaskRef<'_, M> {}

impl<'a, M: PhysicalMemory + ?Sized> TaskRef<'a, M> {
    pub fn at(view: &'a KernelView<'a, M>, address: VirtAddr) -> Option<Self> {
        Some(Self {
            view,
            layout: view.tables.facts.layouts.task.as_ref()?,
            address,
        })
    }

    /// The first CPU's idle task, which heads the list of processes.
    pub fn first(view: &'a KernelView<'a, M>) -> Option<Self> {
        Self::at(view, view.slid(view.tables.facts.landmarks.init_task?))
    }

    /// The task whose stack a vCPU is using.
    #[inline(always)]
    pub fn current(
        view: &'a KernelView<'a, M>,
        per_cpu: u64,
        registers: &Registers,
    ) -> Option<Self> {
        let layout = view.tables.facts.layouts.task.as_ref()?;
        let current = Self {
            view,
            layout,
            address: view.pointer(view.per_cpu(per_cpu, layout.current))?,
        };
        if registers.in_user_mode() {
            return Some(current);
        }
        Some(
            current
                .successor_owning(per_cpu, VirtAddr(registers.rsp))
                .unwrap_or(current),
        )
    }

    /// A context switch changes stacks some time before it changes the current task. In between,
    /// this gives the incoming task, if `at` is on its stack.
    #[inline(always)]
    pub fn successor_owning(self, per_cpu: u64, at: VirtAddr) -> Option<Self> {
        let address = self
            .view
            .pointer(self.view.per_cpu(per_cpu, self.layout.chosen?))?;
        let chosen = Self { address, ..self };
        let stack_size = self.view.tables.facts.landmarks.stack_size;
        (address != self.address && at.above(chosen.pointer(self.layout.stack)?) < stack_size)
            .then_some(chosen)
    }

    #[inline(always)]
    pub fn pointer(self, member: u32) -> Option<VirtAddr> {
        self.view.pointer(self.address.plus(member))
    }

    #[inline(always)]
    pub fn u64(self, member: u32) -> Option<u64> {
        self.view.u64(self.address.plus(member))
    }

    #[inline(always)]
    pub fn u32(self, member: u32) -> Option<u32> {
        self.view.u32(self.address.plus(member))
    }

    #[inline(always)]
    fn related(self, member: u32) -> Option<Self> {
        Some(Self {
            address: self.pointer(member)?,
            ..self
        })
    }

    pub fn describe(self) -> Option<Task> {
        let leader = self.related(self.layout.group_leader)?;
        let thread_name = self.name()?;
        Some(Task {
            pid: self.u32(self.layout.tgid)?,
            tid: self.u32(self.layout.pid)?,
            process_start_ns: leader.u64(self.layout.start_time)?,
            process_name: if leader.address == self.address {
                thread_name
            } else {
                leader.name()?
            },
            thread_name,
            kernel_thread: self.u32(self.layout.flags)? & PF_KTHREAD != 0,
            address: self.address,
        })
    }

    #[inline(always)]
    fn name(self) -> Option<[u8; 16]> {
        let at = self.address.plus(self.layout.comm);
        let name = u128::from(self.view.u64(at)?) | u128::from(self.view.u64(at.plus(8u32))?) << 64;
        Some(clear_after_nul(name).to_le_bytes())
    }

    /// The task's `mm_struct`, unless it is a kernel thread, which at most borrows one.
    #[inline(always)]
    pub fn address_space(self) -> Option<VirtAddr> {
        self.pointer(self.layout.mm).filter(|_| {
            self.u32(self.layout.flags)
                .is_some_and(|flags| flags & PF_KTHREAD == 0)
        })
    }

    pub fn is_in_execve(self) -> bool {
        self.has_bit(self.layout.in_execve_bit)
    }

    pub fn is_in_iowait(self) -> bool {
        (self.layout.in_iowait_bit).is_some_and(|bit| self.has_bit(bit))
    }

    #[inline(always)]
    fn has_bit(self, bit: u32) -> bool {
        self.u32(bit / 8)
            .is_some_and(|word| word >> (bit % 8) & 1 == 1)
    }

    /// The end of the registers that were saved when the task last entered the kernel.
    #[inline(always)]
    pub fn saved_registers_end(self) -> Option<VirtAddr> {
        let landmarks = &self.view.tables.facts.landmarks;
        Some(
            self.pointer(self.layout.stack)?
                .plus(landmarks.stack_size)
                .minus(landmarks.stack_padding),
        )
    }

    pub fn descends_from_init(self) -> bool {
        let pid = |task: Self| task.u32(self.layout.tgid);
        std::iter::successors(Some(self), |task| task.related(self.layout.real_parent))
            .take(MAX_ANCESTORS)
            .map_while(pid)
            .enumerate()
            .find(|&(_, pid)| pid <= 1)
            .is_some_and(|(generation, pid)| pid == 1 && generation > 0)
    }
}

/// Clears what an earlier, longer name left behind, so that equal names compare equal.
fn clear_after_nul(name: u128) -> u128 {
    const LOW_BITS: u128 = u128::MAX / 0xff;
    // The lowest set bit of this is the top bit of the first zero byte.
    let zeros = name.wrapping_sub(LOW_BITS) & !name & LOW_BITS << 7;
    name & (zeros ^ zeros.wrapping_sub(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_ends_at_its_first_nul() {
        let clear = |name: &[u8; 16]| clear_after_nul(u128::from_le_bytes(*name)).to_le_bytes();
        assert_eq!(
            &clear(b"sh\0thon3\0\0\0\0\0\0\0\0"),
            b"sh\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
        );
        assert_eq!(
            &clear(b"\x80\xff\x01\0\x01 leftovers!"),
            b"\x80\xff\x01\0\0\0\0\0\0\0\0\0\0\0\0\0"
        );
        assert_eq!(&clear(b"sixteen letters!"), b"sixteen letters!");
        assert_eq!(clear(b"\0fifteen letters"), [0; 16]);
    }
}
