//! What every vCPU and every waiting task is doing, for a guest that hangs or has crashed.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use guest_walker::Options;
use vmm::{Running, StoppedVcpu};

use super::{Batch, CpuState, Tracer};
use crate::lock;

const OPTIONS: Options = Options {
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
    gathered: Mutex<(Option<Batch>, usize)>,
    arrived: Condvar,
    last_states: Mutex<Vec<(u8, CpuState)>>,
}

impl Dump {
    /// Gives this vCPU's stack, if a round that it has not `answered` is open.
    pub fn answer(&self, answered: &mut u32, cpu: u8, vcpu: &mut StoppedVcpu, tracer: &mut Tracer) {
        let round = self.round.load(Ordering::Acquire);
        if std::mem::replace(answered, round) != round
            && let (Some(batch), count) = &mut *lock(&self.gathered)
        {
            tracer.describe(cpu, &CpuState::of(vcpu), OPTIONS, batch);
            *count += 1;
            self.arrived.notify_all();
        }
    }

    /// Keeps the state in which a vCPU ended.
    pub fn leave(&self, cpu: u8, vcpu: &mut StoppedVcpu) {
        lock(&self.last_states).push((cpu, CpuState::of(vcpu)));
    }

    pub fn of_running(&self, machine: &Running, tracer: &mut Tracer) -> Batch {
        *lock(&self.gathered) = (Some(Batch::default()), 0);
        self.round.fetch_add(1, Ordering::Release);
        machine.kick_all();
        let vcpus = tracer.shared.rings.len();
        let (mut gathered, _) = (self.arrived)
            .wait_timeout_while(lock(&self.gathered), PATIENCE, |(_, count)| *count < vcpus)
            .unwrap_or_else(PoisonError::into_inner);
        let batch = gathered.0.take().unwrap_or_default();
        drop(gathered);
        with_sleepers(batch, tracer)
    }

    pub fn of_ended(&self, tracer: &mut Tracer) -> Batch {
        let mut batch = Batch::default();
        for (cpu, state) in lock(&self.last_states).iter() {
            tracer.describe(*cpu, state, OPTIONS, &mut batch);
        }
        with_sleepers(batch, tracer)
    }
}

fn with_sleepers(mut batch: Batch, tracer: &mut Tracer) -> Batch {
    let mut sleepers = Vec::new();
    tracer.find_sleepers(&mut sleepers);
    for sleeper in &sleepers {
        // One that ran meanwhile is not stuck, and is left out.
        tracer.describe_sleeper(sleeper, OPTIONS, |header| header, &mut batch);
    }
    batch
}
