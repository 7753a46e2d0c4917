//! The front end's newest orders: its answer to a poll, or to a message from the agent.

use std::sync::Arc;

use parking_lot::Mutex;
use protocol::Orders;
use sampler::Sampler;

use crate::guest::Guest;

pub struct StandingOrders {
    newest: Mutex<Orders>,
    sampler: Arc<Sampler<Guest>>,
}

impl StandingOrders {
    pub fn new(sampler: Arc<Sampler<Guest>>) -> Self {
        Self {
            newest: Mutex::default(),
            sampler,
        }
    }

    /// Takes `orders` unless newer ones have overtaken them, and returns those that stand.
    pub fn update(&self, orders: Orders) -> Orders {
        let mut newest = self.newest.lock();
        if orders.sequence > newest.sequence {
            *newest = orders;
            self.sampler.set_command_pid(orders.command_pid);
            self.sampler.measure_from(orders.measure_from_ns);
        }
        *newest
    }

    pub fn counts_threads(&self) -> bool {
        self.newest.lock().counts_threads
    }

    /// The front end that hands over the job may not be the one that saw the boot.
    pub fn forget(&self) {
        *self.newest.lock() = Orders::default();
    }
}
