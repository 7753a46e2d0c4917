//! Shares out the host's cores. A vCPU with no core of its own misses the ticks that tests count.

use std::sync::{Condvar, Mutex};

struct Queue {
    in_use: usize,
    tickets: u64,
    served: u64,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    in_use: 0,
    tickets: 0,
    served: 0,
});
static CHANGED: Condvar = Condvar::new();

/// A test holds at most one, or it could wait for itself.
pub struct Lease(usize);

impl Lease {
    /// First come, first served. Asking for more cores than there are gives them all.
    pub fn wait_for(cores: usize) -> Self {
        let all = std::thread::available_parallelism().unwrap().get();
        let cores = cores.min(all);
        let mut queue = QUEUE.lock().unwrap();
        let ticket = queue.tickets;
        queue.tickets += 1;
        let must_wait = |queue: &mut Queue| queue.served < ticket || queue.in_use + cores > all;
        let mut queue = CHANGED.wait_while(queue, must_wait).unwrap();
        queue.served += 1;
        queue.in_use += cores;
        CHANGED.notify_all();
        Self(cores)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        QUEUE.lock().unwrap().in_use -= self.0;
        CHANGED.notify_all();
    }
}
