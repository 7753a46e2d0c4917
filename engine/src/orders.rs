//! The front end's newest orders, and the clock in which they are stated.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use vmm::{MonotonicTime, Running};

use crate::lock;
use crate::protocol::Orders;

const NEVER: u64 = u64::MAX;

/// Counts nanoseconds from the making of the machine.
#[derive(Clone, Copy)]
pub struct Clock(MonotonicTime);

impl Clock {
    pub fn start() -> Self {
        Self(MonotonicTime::now())
    }

    pub fn now_ns(self) -> u64 {
        MonotonicTime::now().nanos_since(self.0)
    }

    pub fn at(self, time_ns: u64) -> MonotonicTime {
        self.0 + Duration::from_nanos(time_ns)
    }
}

pub struct StandingOrders {
    newest: Mutex<Orders>,
    // Copies that a vCPU reads with no lock.
    measure_from_ns: AtomicU64,
    command_pid: AtomicU32,
    machine: Arc<Running>,
}

impl StandingOrders {
    pub fn new(machine: Arc<Running>) -> Self {
        let (measure_from_ns, command_pid) = (NEVER.into(), 0.into());
        Self {
            newest: Mutex::default(),
            measure_from_ns,
            command_pid,
            machine,
        }
    }

    /// Takes `orders` unless newer ones have overtaken them, and returns those that stand.
    pub fn update(&self, orders: Orders) -> Orders {
        let mut newest = lock(&self.newest);
        if orders.sequence > newest.sequence {
            *newest = orders;
            self.command_pid.store(orders.command_pid, Relaxed);
            let from = orders.measure_from_ns.unwrap_or(NEVER);
            if self.measure_from_ns.swap(from, Relaxed) != from {
                self.machine.kick_all();
            }
        }
        *newest
    }

    /// The front end that hands over the job may not be the one that saw the boot.
    pub fn forget(&self) {
        *lock(&self.newest) = Orders::default();
    }

    pub fn measure_from_ns(&self) -> Option<u64> {
        Some(self.measure_from_ns.load(Relaxed)).filter(|&from| from != NEVER)
    }

    pub fn command_pid(&self) -> u32 {
        self.command_pid.load(Relaxed)
    }
}
