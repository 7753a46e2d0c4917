//! Gathers what every vCPU is doing, for a guest that hangs or has crashed.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use guest_walker::Options;
use parking_lot::{Condvar, Mutex};

use crate::ring::Batch;
use crate::{CpuState, Vcpus};

pub const DUMP_OPTIONS: Options = Options {
    depth: 128,
    guest_user: true,
};
/// A vCPU can be held up in a device, or by a new unwind table.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Dump {
    /// Goes up with each request.
    round: AtomicU32,
    /// The stacks of this round, and how many vCPUs have given theirs.
    gathered: Mutex<(Option<Batch>, u8)>,
    arrived: Condvar,
    /// Of the vCPUs that have ended.
    pub last_states: Mutex<Vec<(u8, CpuState)>>,
}

impl Dump {
    /// Has a vCPU `describe` itself, if a round that it has not `answered` is open.
    pub fn answer(&self, answered: &mut u32, describe: impl FnOnce(&mut Batch)) {
        let round = self.round.load(Ordering::Acquire);
        if std::mem::replace(answered, round) != round
            && let (Some(batch), count) = &mut *self.gathered.lock()
        {
            describe(batch);
            *count += 1;
            self.arrived.notify_all();
        }
    }

    /// Opens a round, and returns its answers.
    pub fn ask(&self, vcpus: &impl Vcpus) -> Batch {
        *self.gathered.lock() = (Some(Batch::default()), 0);
        self.round.fetch_add(1, Ordering::Release);
        vcpus.kick_all();
        let mut gathered = self.gathered.lock();
        (self.arrived).wait_while_for(&mut gathered, |(_, count)| *count < vcpus.count(), PATIENCE);
        gathered.0.take().unwrap_or_default()
    }
}
