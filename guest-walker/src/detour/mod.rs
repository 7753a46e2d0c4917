//! Detours: code in the kernel's padding that counts a function's calls, and exits to the VMM at some.
//!
//! A function's first instructions are moved there, and a jump takes their place. The NOP that ftrace
//! owns stays before that jump, so the guest's own tracing goes on working.

mod code;
mod entry;
mod hook;

use std::ops::Range;

use self::code::Code;
use self::entry::Entry;
pub use self::hook::{Hook, HookError, Trigger, Unhookable};
use crate::image::hooks::{CODE_BYTES, WATCH_BYTES};
use crate::linux::KernelView;
use crate::{Frame, PhysAddr, PhysicalMemory, VirtAddr};

/// Where a function's jump goes.
struct Jump {
    at: VirtAddr,
    /// The instructions that it replaces.
    original: Vec<u8>,
}

pub struct Detours {
    code: Range<VirtAddr>,
    /// From each address on, the state is as at this one in the kernel's own code.
    origins: Vec<(VirtAddr, VirtAddr)>,
    /// Each port write, and the position of its hook.
    exits: Vec<(VirtAddr, usize)>,
    jumps: Vec<Jump>,
    writes: Vec<(PhysAddr, Vec<u8>)>,
    watch_table: PhysAddr,
}

impl Detours {
    pub(crate) fn plan<M: PhysicalMemory + ?Sized>(
        view: &KernelView<M>,
        hooks: &[Hook],
    ) -> Result<Self, HookError> {
        let facts = &view.tables.facts;
        let (Some(padding), Some(countdowns), Some(task)) = (
            facts.hooks.padding,
            facts.hooks.countdowns,
            &facts.layouts.task,
        ) else {
            return Err(HookError::NoRoom);
        };
        let start = view.slid(padding);
        let watch_table = start.plus(CODE_BYTES);
        let physical = |at| view.translate(at).ok_or(HookError::NoRoom);
        let mut code = Code::new(start, view.per_cpu(0, countdowns), watch_table, task.pid);
        let (mut exits, mut jumps, mut writes) = (Vec::new(), Vec::new(), Vec::new());
        let mut in_order: Vec<_> = hooks.iter().enumerate().collect();
        in_order.sort_by_key(|(_, hook)| (hook.function, hook.is_vetted));
        for group in in_order.chunk_by(|a, b| a.1.function == b.1.function) {
            let (position, strictest) = group[0];
            let entry = Entry::read(view, strictest);
            let entry = entry.map_err(|why| HookError::Unsafe(position, why))?;
            writes.push((physical(entry.at)?, code.begin(&entry)));
            for &(position, hook) in group {
                exits.push((code.check(hook.trigger), position));
            }
            code.resume(&entry);
            jumps.push(Jump {
                at: entry.at,
                original: entry.bytes,
            });
        }
        if code.bytes.len() as u64 > CODE_BYTES {
            return Err(HookError::NoRoom);
        }
        let extent = start..code.here();
        writes.insert(0, (physical(start)?, code.bytes));
        Ok(Self {
            code: extent,
            origins: code.origins,
            exits,
            jumps,
            writes,
            watch_table: physical(watch_table)?,
        })
    }

    /// What to put in the guest's memory, while no vCPU runs and no task [`is_in_the_way`](Self::is_in_the_way).
    pub fn writes(&self) -> impl Iterator<Item = (PhysAddr, &[u8])> {
        self.writes.iter().map(|(at, bytes)| (*at, &bytes[..]))
    }

    /// Whether a stack would go on among the instructions that are to be replaced.
    pub fn is_in_the_way(&self, frames: &[Frame]) -> bool {
        let is_replaced = |at: VirtAddr| {
            (self.jumps.iter()).any(|jump| at.above(jump.at) < jump.original.len() as u64)
        };
        (frames.iter()).any(|it| !it.is_return_address && is_replaced(VirtAddr(it.address)))
    }

    /// The position of the hook whose port write is at `rip`, or just before it.
    pub fn exit_at(&self, rip: u64) -> Option<usize> {
        self.code.contains(&VirtAddr(rip)).then_some(())?;
        let is_here = |at: VirtAddr| [0, code::EXIT.len() as u64].contains(&rip.wrapping_sub(at.0));
        Some(self.exits.iter().find(|(at, _)| is_here(*at))?.1)
    }

    /// Threads whose ids agree in their low 16 bits share one.
    pub fn watch_flag(&self, tid: u32) -> PhysAddr {
        self.watch_table.plus(u64::from(tid) % WATCH_BYTES)
    }

    /// Where a vCPU that is in a detour would be without it.
    #[inline]
    pub(crate) fn origin(&self, at: VirtAddr) -> Option<VirtAddr> {
        self.code.contains(&at).then_some(())?;
        let after = self.origins.partition_point(|&(from, _)| from <= at);
        Some(self.origins[..after].last()?.1)
    }

    /// Puts the original instructions into a copy of the function at `start`.
    pub(crate) fn undo_in(&self, start: VirtAddr, function: &mut [u8]) {
        for Jump { at, original } in &self.jumps {
            let rest = function.get_mut(crate::memory::index(at.above(start))..);
            if let Some(place) = rest.and_then(|it| it.get_mut(..original.len())) {
                place.copy_from_slice(original);
            }
        }
    }
}
