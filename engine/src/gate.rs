//! Keeps every vCPU out of the guest for a while.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

const NAP: Duration = Duration::from_micros(200);
/// A vCPU that has ended never comes.
const MAX_NAPS: usize = 10_000;

#[derive(Default)]
pub struct Gate {
    is_shut: AtomicBool,
    waiting: AtomicUsize,
    bolt: Mutex<()>,
}

impl Gate {
    /// For a vCPU's thread, before it enters the guest.
    pub fn pass(&self) {
        if self.is_shut.load(SeqCst) {
            self.waiting.fetch_add(1, SeqCst);
            drop(self.bolt.lock());
            self.waiting.fetch_sub(1, SeqCst);
        }
    }

    /// Does `work` while all `vcpus` wait here, where `kick` sends them.
    pub fn shut_for(&self, vcpus: usize, kick: impl FnOnce(), work: impl FnOnce()) {
        let _bolt = self.bolt.lock();
        self.is_shut.store(true, SeqCst);
        kick();
        (0..MAX_NAPS)
            .take_while(|_| self.waiting.load(SeqCst) < vcpus)
            .for_each(|_| std::thread::sleep(NAP));
        work();
        self.is_shut.store(false, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_vcpu_runs_during_the_work_and_all_go_on_after_it() {
        let (gate, entries, done) = (Gate::default(), AtomicUsize::new(0), AtomicBool::new(false));
        let mut during = [0, 1];
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    while !done.load(SeqCst) {
                        gate.pass();
                        entries.fetch_add(1, SeqCst);
                    }
                });
            }
            let count = |_| {
                std::thread::sleep(50 * NAP);
                entries.load(SeqCst)
            };
            gate.shut_for(3, || (), || during = during.map(count));
            done.store(true, SeqCst);
        });
        assert_eq!(during[0], during[1]);
    }
}
