//! Reads the simulator's timesheet, and says whose work each entry is.

use std::sync::Arc;

use guest_walker::{GuestKernel, Registers, VirtAddr, Walker};
use protocol::{ExactEvent, ThreadWork};
use rustc_hash::FxHashMap;
use sampler::Sampler;
use simulator::{Board, Modes, Scheduler};

use crate::guest::Guest;

/// Between two of the agent's messages. The work of any more is that of thread 0.
const MAX_THREADS: usize = 1 << 14;
const USER_AND_KERNEL: [(u8, Modes); 2] = [(3, only_user(true)), (0, only_user(false))];

const fn only_user(user: bool) -> Modes {
    let kernel = !user;
    Modes { user, kernel }
}

pub struct ThreadCounter {
    board: &'static Board,
    sampler: Arc<Sampler<Guest>>,
    walker: Walker,
    events: Vec<ExactEvent>,
    /// By pid and tid.
    unsent: FxHashMap<(u32, u32), Vec<[i64; 2]>>,
}

impl ThreadCounter {
    /// `None` for a kernel whose threads cannot be followed.
    pub fn start(
        board: &'static Board,
        sampler: Arc<Sampler<Guest>>,
        kernel: Arc<GuestKernel>,
        events: &[ExactEvent],
        cpu: &Registers,
    ) -> Option<Self> {
        let mut walker = Walker::new(kernel);
        walker.task(sampler.machine(), cpu)?;
        let (switch, birth) = walker.scheduler_entries(sampler.machine())?;
        let (switch, birth) = (switch.0, birth.0);
        board.timesheet.open(Scheduler { switch, birth });
        Some(Self {
            board,
            sampler,
            walker,
            events: events.to_vec(),
            unsent: FxHashMap::default(),
        })
    }

    /// Tells the simulator which thread a vCPU has.
    pub fn seat(&mut self, vcpu: u8, cpu: &Registers) {
        if let Some(task) = self.walker.task(self.sampler.machine(), cpu) {
            self.board.panel(vcpu).seat(task.address().0);
        }
    }

    pub fn is_held(&self, vcpu: u8) -> bool {
        self.board.panel(vcpu).is_held()
    }

    /// Must come often, since a thread is known by memory that is used again when it has ended.
    pub fn read(&mut self) {
        let is_measuring = self.sampler.is_measuring();
        for (thread, entry) in self.board.timesheet.read() {
            let task = (self.walker).task_at(self.sampler.machine(), VirtAddr(thread));
            let is_idle_or_agent = task.is_some_and(|task| task.pid <= 1);
            if !is_measuring
                || is_idle_or_agent
                || !self.sampler.is_target(&self.walker, task.as_ref())
            {
                continue;
            }
            let ids = task.filter(|_| self.unsent.len() < MAX_THREADS);
            let sums = (self.unsent.entry(ids.map_or((0, 0), |it| (it.pid, it.tid))))
                .or_insert_with(|| vec![[0; 2]; self.events.len()]);
            for (sums, exact) in sums.iter_mut().zip(&self.events) {
                for (sum, (cpl, modes)) in sums.iter_mut().zip(USER_AND_KERNEL) {
                    let event = (exact.counter.simulated()).filter(|_| exact.rings.includes(cpl));
                    *sum = sum.wrapping_add(event.map_or(0, |it| entry.count(it, modes)));
                }
            }
        }
    }

    /// All that has been done since the last call.
    pub fn take(&mut self) -> Vec<ThreadWork> {
        self.read();
        let work = |((pid, tid), counts)| ThreadWork { pid, tid, counts };
        self.unsent.drain().map(work).collect()
    }
}
