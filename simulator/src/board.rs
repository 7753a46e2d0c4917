//! The memory through which the simulator and its client meet. All zeros is an empty board.
//!
//! The two take turns on one processor: the client writes before a vCPU runs, and the simulator
//! when it has stopped. So no access needs ordering.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::event::{TALLIES, Tallies};
use crate::{Culprit, Event, Mode, Models, Modes, Timesheet, Transfer};

/// For each vCPU at a time.
const MAX_ALARMS: usize = 24;
const MAX_VCPUS: usize = 1 << u8::BITS;

/// Small numbers side by side, as they are kept in one word.
#[derive(Default)]
#[repr(transparent)]
struct Fields(AtomicU64);

impl Fields {
    fn set<const N: usize>(&self, fields: [u8; N]) {
        let mut bytes = [0; 8];
        bytes[..N].copy_from_slice(&fields);
        self.0.store(u64::from_le_bytes(bytes), Relaxed);
    }

    fn get<const N: usize>(&self) -> [usize; N] {
        let bytes = self.0.load(Relaxed).to_le_bytes();
        std::array::from_fn(|at| bytes[at].into())
    }
}

#[repr(C)]
pub struct Board {
    models: Fields,
    panels: [Panel; MAX_VCPUS],
    pub timesheet: Timesheet,
}

impl Default for Board {
    fn default() -> Self {
        Self {
            models: Fields::default(),
            panels: std::array::from_fn(|_| Panel::default()),
            timesheet: Timesheet::default(),
        }
    }
}

impl Board {
    pub fn announce(&self, models: Models) {
        (self.models).set([true, models.caches, models.branches].map(u8::from));
    }

    /// `None` if no simulator runs, or only one that waits for the timesheet to be opened.
    pub fn models(&self) -> Option<Models> {
        let [runs, caches, branches] = self.models.get().map(|field| field != 0);
        runs.then_some(Models { caches, branches })
    }

    pub fn panel(&self, vcpu: u8) -> &Panel {
        &self.panels[usize::from(vcpu)]
    }

    /// The vCPU that a thread has claimed.
    pub fn vcpu_of(&self, thread: u64) -> Option<u8> {
        (0..=u8::MAX).find(|&vcpu| self.panel(vcpu).thread.load(Relaxed) == thread)
    }
}

/// Asks for a stop at the event that brings a count to `at`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alarm {
    pub event: Event,
    pub modes: Modes,
    pub at: u64,
}

#[derive(Default)]
#[repr(C)]
struct AlarmCell {
    event_and_modes: Fields,
    at: AtomicU64,
    /// Whether it rang, then the culprit's mode and transfers.
    outcome: Fields,
    address: AtomicU64,
    block: AtomicU64,
}

/// One vCPU's part of the board.
#[derive(Default)]
#[repr(C)]
pub struct Panel {
    thread: AtomicU64,
    guest_thread: AtomicU64,
    is_held: Fields,
    tallies: [[AtomicU64; TALLIES]; Mode::ALL.len()],
    alarms_set: Fields,
    alarms: [AlarmCell; MAX_ALARMS],
}

impl Panel {
    /// Says that this vCPU is run by the thread with this thread pointer, and removes its alarms.
    pub fn prepare(&self, thread: u64) {
        self.thread.store(thread, Relaxed);
        self.alarms_set.set([0]);
    }

    /// Says which of the guest's threads the vCPU runs. From there on the simulator follows them.
    pub fn seat(&self, guest_thread: u64) {
        self.guest_thread.store(guest_thread, Relaxed);
    }

    /// Whether that thread has asked for its present work to be left out.
    pub fn is_held(&self) -> bool {
        self.is_held.get() != [0]
    }

    /// Returns its number, or `None` if there is no room.
    pub fn set_alarm(&self, Alarm { event, modes, at }: Alarm) -> Option<usize> {
        let [number] = self.alarms_set.get();
        let cell = self.alarms.get(number)?;
        (cell.event_and_modes).set([event as u8, modes.user.into(), modes.kernel.into()]);
        cell.at.store(at, Relaxed);
        cell.outcome.set([0]);
        self.alarms_set.set([u8::try_from(number + 1).ok()?]);
        Some(number)
    }

    /// Since the simulator started.
    pub fn count(&self, event: Event, modes: Modes) -> u64 {
        event.count(modes, |mode, tally| {
            self.tallies[mode as usize][tally as usize].load(Relaxed)
        })
    }

    /// What rang this alarm, if the vCPU has stopped right after it.
    pub fn culprit(&self, alarm: usize) -> Option<Culprit> {
        let cell = self.alarms.get(alarm)?;
        let [has_rung, mode, into_block, out_of_block] = cell.outcome.get();
        (has_rung != 0).then_some(Culprit {
            address: cell.address.load(Relaxed),
            mode: *Mode::ALL.get(mode)?,
            block: cell.block.load(Relaxed),
            into_block: *Transfer::ALL.get(into_block)?,
            out_of_block: *Transfer::ALL.get(out_of_block)?,
        })
    }

    /// What [`Self::seat`] has said since the last call.
    pub(crate) fn take_seated(&self) -> Option<u64> {
        Some(self.guest_thread.swap(0, Relaxed)).filter(|&thread| thread != 0)
    }

    pub(crate) fn set_held(&self, is_held: bool) {
        self.is_held.set([is_held.into()]);
    }

    pub(crate) fn alarms(&self) -> impl Iterator<Item = Alarm> {
        let [set] = self.alarms_set.get();
        self.alarms.iter().take(set).map_while(|cell| {
            let [event, user, kernel] = cell.event_and_modes.get();
            Some(Alarm {
                event: *Event::ALL.get(event)?,
                modes: Modes {
                    user: user != 0,
                    kernel: kernel != 0,
                },
                at: cell.at.load(Relaxed),
            })
        })
    }

    pub(crate) fn publish(
        &self,
        tallies: &Tallies,
        culprits: impl Iterator<Item = Option<Culprit>>,
    ) {
        let cells = self.tallies.as_flattened().iter();
        (cells.zip(tallies.as_flattened())).for_each(|(cell, &count)| cell.store(count, Relaxed));
        for (cell, culprit) in self.alarms.iter().zip(culprits) {
            let Some(culprit) = culprit else {
                cell.outcome.set([0]);
                continue;
            };
            let (into_block, out_of_block) = (culprit.into_block, culprit.out_of_block);
            (cell.outcome).set([1, culprit.mode as u8, into_block as u8, out_of_block as u8]);
            cell.address.store(culprit.address, Relaxed);
            cell.block.store(culprit.block, Relaxed);
        }
    }
}
