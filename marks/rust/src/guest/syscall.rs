//! The system calls that the standard library lacks.

use std::arch::asm;
use std::ffi::c_int;
use std::fs::File;
use std::os::fd::AsRawFd;

const SYS_IOCTL: i64 = 16;
const SYS_GETTID: i64 = 186;
const FIONREAD: i64 = 0x541b;

// Descriptors that are never open. vmprof watches for an ioctl on them.
const HOLD: i64 = 0x766d_7001;
const RELEASE: i64 = 0x766d_7002;

/// Stops counting this thread's work, until the matching `release`.
#[inline(always)]
pub fn hold() {
    signal(HOLD);
}

#[inline(always)]
pub fn release() {
    signal(RELEASE);
}

#[inline(always)]
fn signal(descriptor: i64) {
    // SAFETY: Linux allows no descriptor this high, so the call fails before it reads the rest of
    // its arguments. Without `nomem`, the compiler moves no access to memory across it.
    unsafe {
        asm!(
            "syscall",
            inout("rax") SYS_IOCTL => _,
            in("rdi") descriptor,
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
}

pub fn thread_id() -> i64 {
    let id;
    // SAFETY: gettid takes no argument and changes nothing.
    unsafe {
        asm!(
            "syscall",
            inout("rax") SYS_GETTID => id,
            out("rcx") _,
            out("r11") _,
            options(nostack, nomem),
        );
    }
    id
}

pub fn has_unread_bytes(fifo: &File) -> bool {
    let mut unread: c_int = 0;
    // SAFETY: FIONREAD writes one integer.
    unsafe {
        asm!(
            "syscall",
            inout("rax") SYS_IOCTL => _,
            in("rdi") i64::from(fifo.as_raw_fd()),
            in("rsi") FIONREAD,
            in("rdx") &raw mut unread,
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
    unread != 0
}
