//! Forces a vCPU out of the guest, at once or at a deadline.
//!
//! The kick is a signal that a vCPU thread blocks everywhere but inside `KVM_RUN`. One that comes
//! early stays pending and ends the next run, so none is lost, no other system call is interrupted,
//! and no signal frame is ever built.

use std::ops::Add;
use std::time::Duration;
use std::{io, mem, ptr};

use kvm_bindings::{KVMIO, kvm_signal_mask};
use kvm_ioctls::VcpuFd;
use libc::c_int;
use vmm_sys_util::ioctl::ioctl_with_ref;
use vmm_sys_util::signal::{SIGRTMIN, create_sigset, register_signal_handler};

use crate::error::{During, Result};

vmm_sys_util::ioctl_iow_nr!(KVM_SET_SIGNAL_MASK, KVMIO, 0x8b, kvm_signal_mask);

const NS_PER_SECOND: u64 = 1_000_000_000;

/// The signal that, sent to a vCPU's thread, stops the vCPU.
pub fn kick_signal() -> c_int {
    SIGRTMIN()
}

fn checked(result: c_int, call: &'static str) -> Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error()).during(call)
    } else {
        Ok(())
    }
}

/// The calling thread's end of the kick signal.
pub(crate) struct KickReceiver {
    signals: libc::sigset_t,
}

impl KickReceiver {
    pub fn install(vcpu: &VcpuFd) -> Result<Self> {
        extern "C" fn ignore(_: c_int, _: *mut libc::siginfo_t, _: *mut libc::c_void) {}
        // It never runs, but an inherited SIG_IGN would discard kicks.
        register_signal_handler(kick_signal(), ignore).during("sigaction")?;

        // A set-up that `kvm_signal_mask`, with its flexible array, cannot express.
        #[repr(C)]
        struct SignalMask {
            len: u32,
            blocked: [u8; 8],
        }
        let blocked = (!(1u64 << (kick_signal() - 1))).to_le_bytes();
        // SAFETY: KVM reads `len` and then that many bytes, which follow it.
        let result =
            unsafe { ioctl_with_ref(vcpu, KVM_SET_SIGNAL_MASK(), &SignalMask { len: 8, blocked }) };
        checked(result, "KVM_SET_SIGNAL_MASK")?;

        let signals = create_sigset(&[kick_signal()]).during("sigaddset")?;
        // SAFETY: the set is initialised, and the old mask is not asked for.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &signals, ptr::null_mut()) };
        Ok(Self { signals })
    }

    /// Takes the pending kick, so that the next run can start.
    pub fn acknowledge(&self) {
        let at_once = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: both pointers are to initialised values, and the siginfo is not asked for.
        unsafe { libc::sigtimedwait(&self.signals, ptr::null_mut(), &at_once) };
    }
}

/// Names a vCPU's thread to other threads.
#[derive(Clone, Copy)]
pub(crate) struct KickTarget(libc::pid_t);

impl KickTarget {
    pub fn this_thread() -> Self {
        // SAFETY: gettid takes nothing and cannot fail.
        Self(unsafe { libc::gettid() })
    }

    pub fn kick(self) {
        // SAFETY: the signal can reach only this process, where its handler does nothing.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), self.0, kick_signal()) };
    }
}

/// Nanoseconds on `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MonotonicTime(u64);

impl MonotonicTime {
    pub fn now() -> Self {
        let mut now = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `now` is valid for writing, and this clock always exists.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
        Self(now.tv_sec.unsigned_abs() * NS_PER_SECOND + now.tv_nsec.unsigned_abs())
    }

    pub fn nanos_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for MonotonicTime {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self(
            self.0
                .saturating_add(u64::try_from(later.as_nanos()).unwrap_or(u64::MAX)),
        )
    }
}

/// A one-shot timer that kicks the vCPU on whose thread it was made.
pub struct KickTimer(libc::timer_t);

impl KickTimer {
    pub fn new() -> Result<Self> {
        // SAFETY: `sigevent` is plain data, with private padding that must be zero.
        let mut event: libc::sigevent = unsafe { mem::zeroed() };
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = kick_signal();
        event.sigev_notify_thread_id = KickTarget::this_thread().0;
        let mut timer = ptr::null_mut();
        // SAFETY: both pointers are valid for the call.
        let result = unsafe { libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) };
        checked(result, "timer_create").map(|()| Self(timer))
    }

    /// Replaces the deadline. One in the past fires at once, and `None` disarms the timer.
    pub fn set(&mut self, deadline: Option<MonotonicTime>) -> Result<()> {
        let nanos = deadline.map_or(0, |deadline| deadline.0.max(1));
        let setting = libc::itimerspec {
            it_interval: libc::timespec {
                tv_sec: 0,
                tv_nsec: 0,
            },
            it_value: libc::timespec {
                tv_sec: (nanos / NS_PER_SECOND).cast_signed(),
                tv_nsec: (nanos % NS_PER_SECOND).cast_signed(),
            },
        };
        // SAFETY: the timer lives until `self` is dropped, and the old setting is not asked for.
        let result =
            unsafe { libc::timer_settime(self.0, libc::TIMER_ABSTIME, &setting, ptr::null_mut()) };
        checked(result, "timer_settime")
    }
}

impl Drop for KickTimer {
    fn drop(&mut self) {
        // SAFETY: the timer was created by `new` and is not used again.
        unsafe { libc::timer_delete(self.0) };
    }
}
