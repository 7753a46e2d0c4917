//! The sampled sleeps whose wakers are awaited.

use std::num::NonZeroU32;

use guest_walker::{PhysAddr, Sleeper};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Watches {
    /// By their flags, which bounds their number. Each has the number of its sleep.
    pub sleeps: FxHashMap<PhysAddr, (Sleeper, NonZeroU32)>,
    pub numbered: u32,
}
