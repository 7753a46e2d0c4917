//! The part of the board that says which of the guest's threads did how much.
//!
//! The client may be preempted while it reads, and the simulator then writes. So the simulator only
//! adds to a cell, and the client empties it in one instruction.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::event::{TALLIES, Tallies};
use crate::{Event, Mode, Modes};

/// So many threads may run between two of the client's readings.
pub(crate) const ROWS: usize = 1024;

/// Virtual addresses in the guest's kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheduler {
    /// A function that is called at each change of threads, with the next as its second argument.
    pub switch: u64,
    /// Where a new thread starts.
    pub birth: u64,
}

#[derive(Default)]
#[repr(C)]
struct Row {
    thread: AtomicU64,
    is_unread: AtomicU64,
    tallies: [[AtomicU64; TALLIES]; Mode::ALL.len()],
}

#[repr(C)]
pub struct Timesheet {
    switch: AtomicU64,
    birth: AtomicU64,
    rows_used: AtomicU64,
    rows: [Row; ROWS],
}

impl Default for Timesheet {
    fn default() -> Self {
        Self {
            switch: 0.into(),
            birth: 0.into(),
            rows_used: 0.into(),
            rows: std::array::from_fn(|_| Row::default()),
        }
    }
}

/// What a thread has done since the last reading, less what it has been refunded.
pub struct Entry(Tallies);

impl Entry {
    pub fn count(&self, event: Event, modes: Modes) -> i64 {
        let count = event.count(modes, |mode, tally| self.0[mode as usize][tally as usize]);
        count.cast_signed()
    }
}

impl Timesheet {
    /// Asks for it to be kept from now on.
    pub fn open(&self, scheduler: Scheduler) {
        self.birth.store(scheduler.birth, Relaxed);
        self.switch.store(scheduler.switch, Relaxed);
    }

    /// `None` until it has been opened.
    pub fn scheduler(&self) -> Option<Scheduler> {
        let (switch, birth) = (self.switch.load(Relaxed), self.birth.load(Relaxed));
        (switch != 0).then_some(Scheduler { switch, birth })
    }

    /// Takes all that is new, by thread. Thread 0 stands for those that found no room.
    pub fn read(&self) -> impl Iterator<Item = (u64, Entry)> {
        let used = usize::try_from(self.rows_used.load(Relaxed)).unwrap_or(ROWS);
        let unread = |row: &&Row| row.is_unread.swap(0, Relaxed) != 0;
        self.rows.iter().take(used).filter(unread).map(|row| {
            let thread = row.thread.load(Relaxed);
            let take = |cell: &AtomicU64| cell.swap(0, Relaxed);
            let tallies = row.tallies.each_ref().map(|it| it.each_ref().map(take));
            (thread, Entry(tallies))
        })
    }

    /// Adds to the thread's row, which was `last` time's if it still has that. Returns the row.
    pub(crate) fn add(&self, thread: u64, last: usize, tallies: &Tallies) -> usize {
        let at = match self.rows[last].thread.load(Relaxed) == thread {
            true => last,
            false => self.claim_row(thread),
        };
        let row = &self.rows[at];
        for (cell, &more) in (row.tallies.as_flattened().iter()).zip(tallies.as_flattened()) {
            cell.store(cell.load(Relaxed).wrapping_add(more), Relaxed);
        }
        row.is_unread.store(1, Relaxed);
        at
    }

    /// Row 0 is thread 0's for good.
    fn claim_row(&self, thread: u64) -> usize {
        let is_free = |row: &Row| {
            let mut cells = row.tallies.as_flattened().iter();
            row.is_unread.load(Relaxed) == 0 && cells.all(|cell| cell.load(Relaxed) == 0)
        };
        let Some(at) = (1..ROWS).find(|&at| is_free(&self.rows[at])) else {
            return 0;
        };
        self.rows[at].thread.store(thread, Relaxed);
        self.rows_used.fetch_max(at as u64 + 1, Relaxed);
        at
    }
}
