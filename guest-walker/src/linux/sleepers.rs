//! Lists the tasks that are off the CPUs, while the guest goes on running.

use super::{Task, TaskRef};
use crate::registers::Context;
use crate::registers::number::{RBP, RIP, RSP};
use crate::{PhysicalMemory, VirtAddr};

/// A list that is longer than this is cut: it may have been caught in the middle of a change.
const MAX_TASKS: usize = 1 << 17;

const TASK_INTERRUPTIBLE: u32 = 0x1;
const TASK_UNINTERRUPTIBLE: u32 = 0x2;
const TASK_STOPPED_OR_TRACED: u32 = 0xc;
const TASK_DEAD: u32 = 0x80;
const TASK_WAKING: u32 = 0x200;
const TASK_NOLOAD: u32 = 0x400;
const TASK_NEW: u32 = 0x800;

/// Why a task is not on a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskState {
    /// It is waiting for one: `R` in `ps`.
    Runnable,
    /// `S`.
    Sleeping,
    /// Signals cannot wake it, as during disk I/O: `D`.
    Blocked,
    /// A kernel thread with nothing to do: `I`.
    Idle,
    /// By a signal or a debugger: `T`.
    Stopped,
}

/// A task that was off the CPUs when it was listed.
#[derive(Clone, Copy, Debug)]
pub struct Sleeper {
    pub task: Task,
    pub state: TaskState,
    switches: u64,
}

impl Sleeper {
    /// Whether both are of one thread, which has not run between them.
    pub fn is_same_sleep(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.task.address, it.task.tid, it.switches);
        key(self) == key(other)
    }
}

impl<M: PhysicalMemory + ?Sized> TaskRef<'_, M> {
    /// `self` is the head of the list of processes.
    pub fn all_threads(self) -> impl Iterator<Item = Self> {
        let (view, layout) = (self.view, self.layout);
        (view.list(self.address.plus(layout.tasks), MAX_TASKS))
            .filter_map(|node| view.pointer(node.minus(layout.tasks).plus(layout.signal)))
            .flat_map(|signal| view.list(signal.plus(layout.signal_thread_head), MAX_TASKS))
            .map(move |node| Self {
                address: node.minus(layout.thread_node),
                ..self
            })
            .take(MAX_TASKS)
    }

    pub fn as_sleeper(self) -> Option<Sleeper> {
        let switches = self.switches_if_off_cpu()?;
        let state = match self.u32(self.layout.state)? {
            state if state & (TASK_DEAD | TASK_NEW) != 0 => return None,
            state if state & TASK_STOPPED_OR_TRACED != 0 => TaskState::Stopped,
            state if state & TASK_INTERRUPTIBLE != 0 => TaskState::Sleeping,
            state if state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD) == TASK_UNINTERRUPTIBLE => {
                TaskState::Blocked
            }
            0 | TASK_WAKING => TaskState::Runnable,
            _ => TaskState::Idle,
        };
        Some(Sleeper {
            task: self.describe()?,
            state,
            switches,
        })
    }

    pub fn is_on_cpu(self) -> Option<bool> {
        Some(match self.layout.on_cpu {
            // An int in older kernels, and a byte in newer ones.
            Some(member) => self.u32(member)? & 0xff != 0,
            None => {
                self.view
                    .pointer(self.view.per_cpu(0, self.layout.current))?
                    == self.address
            }
        })
    }

    /// The task is asked whether it is on a CPU before it is asked how often it has left one,
    /// since it counts the switch before it lets go.
    fn switches_if_off_cpu(self) -> Option<u64> {
        let (layout, on_cpu) = (self.layout, self.is_on_cpu()?);
        let switches = self
            .u64(layout.voluntary_switches)?
            .wrapping_add(self.u64(layout.involuntary_switches)?);
        (!on_cpu).then_some(switches)
    }

    /// Whether this is still the task that was listed, and it has not run since.
    pub fn is_still(self, sleeper: &Sleeper) -> bool {
        self.switches_if_off_cpu() == Some(sleeper.switches)
            && self.u32(self.layout.pid) == Some(sleeper.task.tid)
    }

    /// Where `__switch_to_asm` will resume, from the `inactive_task_frame` that it pushed.
    pub fn resume_point(self) -> Option<Context> {
        let frame = VirtAddr(self.u64(self.layout.saved_sp)?);
        let mut context = Context::default();
        context.set(RBP, self.view.u64(frame.plus(40u32))?);
        context.set(RIP, self.view.u64(frame.plus(48u32))?);
        context.set(RSP, frame.plus(56u32).0);
        Some(context)
    }
}
