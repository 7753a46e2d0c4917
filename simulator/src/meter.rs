//! One vCPU's counts and alarms.
//!
//! To compare each alarm with its count at every event would be slow. Instead each tally has an
//! allowance, within which no alarm can ring, and the alarms are *reviewed* when one runs out.

use crate::block::Work;
use crate::event::{TALLIES, Tallies, Tally};
use crate::{Alarm, Culprit, Event, Mode, Panel, Transfer};

/// The most that a lane of [`Work`] is allowed. To run out sets the bit above.
const LANE_ALLOWANCE: u64 = 0x7fff;
const RUN_OUT: u64 = 0x8000_8000_8000_8000;

struct Armed {
    alarm: Alarm,
    has_rung: bool,
    culprit: Option<Culprit>,
}

#[derive(Default)]
pub(crate) struct Meter {
    /// By mode, as [`Work`]: what was allowed at the last review, and what is left of it.
    left: [u64; Mode::ALL.len()],
    allowed: [u64; Mode::ALL.len()],
    /// Work is added at each review, and misses at once.
    tallies: Tallies,
    limits: Tallies,
    alarms: Vec<Armed>,
    /// The next misprediction would ring an alarm.
    pub awaits_misprediction: bool,
}

impl Meter {
    /// Returns whether a review is due, as does [`Self::add_miss`].
    #[inline(always)]
    pub fn add_work(&mut self, mode: Mode, work: Work) -> bool {
        let left = &mut self.left[mode as usize];
        *left = left.wrapping_sub(work.0);
        *left & RUN_OUT != 0
    }

    #[inline(always)]
    pub fn add_miss(&mut self, mode: Mode, tally: Tally) -> bool {
        let count = &mut self.tallies[mode as usize][tally as usize];
        *count += 1;
        *count > self.limits[mode as usize][tally as usize]
    }

    /// For the part of a block that did not run after all.
    pub fn take_back(&mut self, mode: Mode, work: Work) {
        self.settle();
        for (tally, count) in work.lanes() {
            let total = &mut self.tallies[mode as usize][tally as usize];
            *total = total.saturating_sub(count);
        }
    }

    /// An alarm that is overdue rings at the next event.
    pub fn arm(&mut self, panel: &Panel) {
        self.alarms.clear();
        for alarm in panel.alarms() {
            let at = alarm.at.max(count(&self.tallies, alarm) + 1);
            self.alarms.push(Armed {
                alarm: Alarm { at, ..alarm },
                has_rung: false,
                culprit: None,
            });
        }
        self.allow();
    }

    /// Returns whether an alarm rang. `blame` is given its event, and by how much its count is past it.
    pub fn review(&mut self, mut blame: impl FnMut(Event, u64) -> Option<Culprit>) -> bool {
        self.settle();
        let mut rang = false;
        for armed in self.alarms.iter_mut().filter(|it| !it.has_rung) {
            if let Some(excess) = count(&self.tallies, armed.alarm).checked_sub(armed.alarm.at) {
                armed.culprit = blame(armed.alarm.event, excess);
                (armed.has_rung, rang) = (true, true);
            }
        }
        self.allow();
        rang
    }

    /// The vCPU has run on past its culprits' block, so they say nothing of its stop.
    pub fn forget_culprits(&mut self) {
        self.alarms.iter_mut().for_each(|it| it.culprit = None);
    }

    pub fn publish(&mut self, panel: &Panel, out_of_block: Transfer) {
        self.settle();
        let culprits = self.alarms.iter().map(|armed| {
            armed.culprit.map(|culprit| Culprit {
                out_of_block,
                ..culprit
            })
        });
        panel.publish(&self.tallies, culprits);
    }

    pub fn tallies(&mut self) -> &Tallies {
        self.settle();
        &self.tallies
    }

    fn settle(&mut self) {
        for mode in Mode::ALL.map(|mode| mode as usize) {
            let done = Work(self.allowed[mode].wrapping_sub(self.left[mode]));
            for (tally, count) in done.lanes() {
                self.tallies[mode][tally as usize] += count;
            }
        }
        self.allowed = self.left;
    }

    /// Shares out what each alarm still waits for among the tallies that add to it.
    fn allow(&mut self) {
        let mut allowances = [[u64::MAX; TALLIES]; Mode::ALL.len()];
        self.awaits_misprediction = false;
        for armed in self.alarms.iter().filter(|it| !it.has_rung) {
            let Alarm { event, modes, at } = armed.alarm;
            let harmless = at - 1 - count(&self.tallies, armed.alarm);
            self.awaits_misprediction |= harmless < event.weight_of(Tally::Mispredictions);
            let share = harmless / (event.terms().len() * modes.iter().count()).max(1) as u64;
            for mode in modes.iter() {
                for &(tally, weight) in event.terms() {
                    let allowance = &mut allowances[mode as usize][tally as usize];
                    *allowance = (share / weight).min(*allowance);
                }
            }
        }
        for mode in Mode::ALL.map(|mode| mode as usize) {
            let (allowances, tallies) = (allowances[mode], self.tallies[mode]);
            self.limits[mode] =
                std::array::from_fn(|at| tallies[at].saturating_add(allowances[at]));
            self.allowed[mode] = Work::new(|it| allowances[it as usize].min(LANE_ALLOWANCE)).0;
        }
        self.left = self.allowed;
    }
}

fn count(tallies: &Tallies, alarm: Alarm) -> u64 {
    (alarm.event).count(alarm.modes, |mode, tally| {
        tallies[mode as usize][tally as usize]
    })
}
