//! What both vendors' registers have in common.

use std::ops::Range;

use crate::event::{Counter, Rings};

/// Every counter is 48 bits wide.
pub const COUNTER_WIDTH: u32 = 48;

pub const COUNTER_MASK: u64 = (1 << COUNTER_WIDTH) - 1;

// The bits that both vendors' event-select registers share.
const USR: u64 = 1 << 16;

const OS: u64 = 1 << 17;

const INT: u64 = 1 << 20;

const EN: u64 = 1 << 22;

/// Event, unit mask, edge, invert and counter mask: the bits that say what is counted.
pub(super) const EVENT_CODE: u64 = 0xff84_ffff;

/// An access that raises #GP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

/// What an enabled counter has been told to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Programming {
    pub counter: Counter,
    pub rings: Rings,
    /// Whether an overflow raises a PMI.
    pub interrupts: bool,
}

/// One processor's registers. Counters are numbered from 0, fixed ones after general ones.
///
/// `RDPMC` cannot be intercepted from user space, so the guest's are rewritten to `RDMSR`.
/// [`Self::read`] therefore takes `RDPMC`'s indices too.
pub trait Registers {
    fn read(&self, msr: u32) -> Result<u64, Fault>;
    fn write(&mut self, msr: u32, value: u64) -> Result<(), Fault>;
    fn counts(&self) -> &[u64];
    /// `None` while the counter stands still.
    fn programming(&self, slot: usize) -> Option<Programming>;
    /// Counts events, and says whether the counter wrapped.
    fn add(&mut self, slot: usize, events: u64) -> bool;

    /// How many more events make the counter wrap; at least 1.
    fn until_wrap(&self, slot: usize) -> u64 {
        (1 << COUNTER_WIDTH) - self.counts()[slot]
    }
}

pub(super) fn decode_select(select: u64, counter: Counter) -> Option<Programming> {
    let rings = Rings::new(select & USR != 0, select & OS != 0)?;
    (select & EN != 0).then_some(Programming {
        counter,
        rings,
        interrupts: select & INT != 0,
    })
}

pub(super) fn add_wrapping(count: &mut u64, events: u64) -> bool {
    let wrapped = events > COUNTER_MASK - *count;
    *count = count.wrapping_add(events) & COUNTER_MASK;
    wrapped
}

pub(super) fn index_in(range: &Range<u32>, msr: u32) -> Option<usize> {
    range.contains(&msr).then(|| (msr - range.start) as usize)
}
