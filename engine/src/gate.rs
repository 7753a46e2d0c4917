//! Keeps every vCPU out of the guest for a while.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use guest_walker::Registers;
use parking_lot::Mutex;

const NAP: Duration = Duration::from_micros(200);
/// A vCPU that has ended never comes.
const MAX_NAPS: usize = 10_000;

#[derive(Default)]
pub struct Gate {
    is_shut: AtomicBool,
    /// Of the vCPUs that wait.
    waiting: Mutex<Vec<Registers>>,
    bolt: Mutex<()>,
}

impl Gate {
    /// For a vCPU's thread, before it enters the guest.
    pub fn pass(&self, registers: impl FnOnce() -> Registers) {
        if self.is_shut.load(SeqCst) {
            let registers = registers();
            self.waiting.lock().push(registers);
            drop(self.bolt.lock());
            let mut waiting = self.waiting.lock();
            (waiting.iter().position(|it| *it == registers)).map(|at| waiting.swap_remove(at));
        }
    }

    /// Does `work` while all `vcpus` wait here, where `kick` sends them. It gets their registers,
    /// unless one has not come.
    pub fn shut_for<T>(
        &self,
        vcpus: usize,
        kick: impl FnOnce(),
        work: impl FnOnce(Option<&[Registers]>) -> T,
    ) -> T {
        let nap_while = |goes_on: &dyn Fn(usize) -> bool| {
            (0..MAX_NAPS)
                .take_while(|_| goes_on(self.waiting.lock().len()))
                .for_each(|_| std::thread::sleep(NAP));
        };
        // One that is still leaving would be taken for held.
        nap_while(&|waiting| waiting > 0);
        let _bolt = self.bolt.lock();
        self.is_shut.store(true, SeqCst);
        kick();
        nap_while(&|waiting| waiting < vcpus);
        let held = self.waiting.lock().clone();
        let outcome = work((held.len() == vcpus).then_some(&held));
        self.is_shut.store(false, SeqCst);
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[test]
    fn no_vcpu_runs_during_the_work_and_all_go_on_after_it() {
        let (gate, entries, done) = (Gate::default(), AtomicUsize::new(0), AtomicBool::new(false));
        let mut during = [0, 1];
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    while !done.load(SeqCst) {
                        gate.pass(Registers::default);
                        entries.fetch_add(1, SeqCst);
                    }
                });
            }
            let count = |_| {
                std::thread::sleep(50 * NAP);
                entries.load(SeqCst)
            };
            gate.shut_for(3, || (), |_| during = during.map(count));
            done.store(true, SeqCst);
        });
        assert_eq!(during[0], during[1]);
    }
}
