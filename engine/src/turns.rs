//! Has vCPUs that share one CPU take turns of equal length.
//!
//! Linux would switch to a vCPU as it is woken, which is just when its waker holds a lock that it
//! needs. A turn that ends at an unrelated moment finds a lock held as often as another CPU would.

use std::io;

use pmu::RunningTimer;
use vmm::MonotonicTime;

pub struct Turns {
    timer: RunningTimer,
    length_ns: u64,
    used_ns: u64,
}

impl Turns {
    /// For the vCPU of the calling thread.
    pub fn new(length_ns: u64) -> io::Result<Self> {
        let mut timer = RunningTimer::new(vmm::kick_signal())?;
        timer.start(length_ns)?;
        Ok(Self {
            timer,
            length_ns,
            used_ns: 0,
        })
    }

    /// Lets the others run, if this vCPU's turn is over. Returns for how many nanoseconds.
    pub fn pass_on(&mut self) -> io::Result<u64> {
        self.used_ns += self.timer.collect()?;
        // The timer's periods and its count drift apart, so a turn is ended by its nearest kick.
        if self.used_ns < self.length_ns - self.length_ns / 8 {
            return Ok(0);
        }
        self.used_ns = 0;
        self.timer.start(self.length_ns)?;
        let yielded = MonotonicTime::now();
        std::thread::yield_now();
        Ok(MonotonicTime::now().nanos_since(yielded))
    }
}
