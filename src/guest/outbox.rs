//! Messages for the agent, from any thread. They wait until the engine next polls.

use std::sync::Arc;

use agent::protocol::ToAgent;
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Outbox(Arc<Mutex<Vec<ToAgent>>>);

impl Outbox {
    pub fn post(&self, message: ToAgent) {
        self.0.lock().push(message);
    }

    #[cfg(test)]
    pub fn await_post(&self) {
        while self.0.lock().is_empty() {
            std::thread::yield_now();
        }
    }

    pub fn take(&self) -> Vec<ToAgent> {
        std::mem::take(&mut self.0.lock())
    }
}
