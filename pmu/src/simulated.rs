//! Counts that come from the simulator, and the alarms with which it stops a vCPU at one event.

use simulator::{Alarm, Board, Culprit, Event, Modes, Panel};

use crate::event::{Counter, Rings};

impl Counter {
    /// What the simulator counts for it, if it can.
    pub fn simulated(self) -> Option<Event> {
        Some(match self {
            Self::Cycles | Self::EstimatedCycles => Event::EstimatedCycles,
            Self::Instructions => Event::Instructions,
            Self::Branches => Event::Branches,
            Self::BranchMisses => Event::BranchMisses,
            Self::CacheReferences => Event::CacheReferences,
            Self::CacheMisses => Event::CacheMisses,
            Self::L1DataLoads => Event::DataLoads,
            Self::L1DataLoadMisses => Event::DataLoadMisses,
            Self::L1DataStores => Event::DataStores,
            Self::L1DataStoreMisses => Event::DataStoreMisses,
            Self::L1InstructionMisses => Event::FetchMisses,
            Self::LastLevelLoads => Event::DataLoadMisses,
            Self::LastLevelLoadMisses => Event::LastLevelLoadMisses,
            Self::RefCycles | Self::TaskClock | Self::TscTicks | Self::Raw(_) => return None,
        })
    }
}

/// One vCPU's place on the simulator's board.
#[derive(Clone, Copy)]
pub(crate) struct Tap {
    pub board: &'static Board,
    pub vcpu: u8,
}

impl Tap {
    /// Comes before each run, on the vCPU's thread. A snapshot does not hold the board.
    pub fn prepare(self) {
        // SAFETY: it takes nothing and cannot fail.
        let thread_pointer = unsafe { libc::pthread_self() };
        self.board.panel(self.vcpu).prepare(thread_pointer);
    }

    /// `None` unless this run has the models that the event needs.
    pub fn open(self, counter: Counter, rings: Rings) -> Option<SimulatedCounter> {
        let event = counter.simulated()?;
        (self.board.models()?.suffice_for(event)).then(|| SimulatedCounter {
            panel: self.board.panel(self.vcpu),
            event,
            modes: Modes {
                user: rings != Rings::Kernel,
                kernel: rings != Rings::User,
            },
            collected: 0,
            alarm: None,
        })
    }
}

pub(crate) struct SimulatedCounter {
    panel: &'static Panel,
    event: Event,
    modes: Modes,
    collected: u64,
    alarm: Option<usize>,
}

impl SimulatedCounter {
    pub fn start(&mut self, stop_after: Option<u64>) {
        let (event, modes) = (self.event, self.modes);
        self.collected = self.panel.count(event, modes);
        let at = stop_after.map(|events| self.collected.saturating_add(events));
        self.alarm = at.and_then(|at| self.panel.set_alarm(Alarm { event, modes, at }));
    }

    pub fn collect(&mut self) -> u64 {
        let count = self.panel.count(self.event, self.modes);
        count.saturating_sub(std::mem::replace(&mut self.collected, count))
    }

    /// What ended the last run, if one of this counter's events did.
    pub fn culprit(&self) -> Option<Culprit> {
        self.panel.culprit(self.alarm?)
    }
}
