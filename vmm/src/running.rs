//! A machine while its vCPUs run: kicking them, and learning how it ended.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::error::Error;
use crate::kick::KickTarget;

/// How a machine ended by itself.
#[derive(Debug)]
pub enum End {
    PowerOff,
    /// The guest asked for a reboot, as Linux does after a panic.
    Reset,
    TripleFault,
    Failed(Error),
}

/// A panic on one thread ends the machine, and must not spread to the threads that clean up.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub struct Running {
    vcpu_threads: Mutex<Vec<KickTarget>>,
    stopping: AtomicBool,
    nudged: AtomicBool,
    end: Mutex<Option<End>>,
    ended: Condvar,
}

impl Running {
    /// Stops every vCPU for a moment, so that its observer runs.
    pub fn kick_all(&self) {
        lock(&self.vcpu_threads)
            .iter()
            .for_each(|thread| thread.kick());
    }

    /// Waits up to `timeout` for the machine to end by itself, or for a [`nudge`](Self::nudge).
    pub fn wait(&self, timeout: Duration) -> Option<End> {
        let waited = self
            .ended
            .wait_timeout_while(lock(&self.end), timeout, |end| {
                end.is_none() && !self.nudged.swap(false, Ordering::SeqCst)
            });
        waited.unwrap_or_else(PoisonError::into_inner).0.take()
    }

    /// Ends the present or the next [`wait`](Self::wait) early.
    pub fn nudge(&self) {
        self.nudged.store(true, Ordering::SeqCst);
        drop(lock(&self.end));
        self.ended.notify_all();
    }

    pub(crate) fn register_this_thread(&self) {
        lock(&self.vcpu_threads).push(KickTarget::this_thread());
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    pub(crate) fn stop(&self) {
        if !self.stopping.swap(true, Ordering::SeqCst) {
            self.kick_all();
        }
    }

    /// Stops all vCPUs. The first reason stands.
    pub(crate) fn end(&self, end: End) {
        lock(&self.end).get_or_insert(end);
        self.stop();
        self.ended.notify_all();
    }
}
