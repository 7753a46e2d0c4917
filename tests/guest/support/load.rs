//! A busy host.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Runs `work` while every core of the host has something else to do.
pub fn under_load<T>(work: impl FnOnce() -> T) -> T {
    struct Relief<'a>(&'a AtomicBool);
    impl Drop for Relief<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _relief = Relief(&done);
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        work()
    })
}
