//! Keeps a thread that holds vCPUs from waiting for a CPU, since a vCPU would wait with it.

/// For the calling thread. Its nice value stays.
fn set(policy: i32, priority: u32, slice_ns: u64) -> bool {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>().try_into().unwrap_or(0),
        sched_policy: policy.cast_unsigned(),
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: priority,
        sched_runtime: slice_ns,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: no crate at hand wraps this call. It only reads `attributes`, whose size it is told.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) == 0 }
}

/// The lowest real-time priority, if that is allowed. Otherwise a short slice, which from Linux 6.12 lets
/// the thread preempt others when it wakes.
pub fn raise() {
    let _ = set(libc::SCHED_FIFO, 1, 0) || set(libc::SCHED_OTHER, 0, 100_000);
}
