//! Every system call that a confined engine may make. None takes a path, or makes a socket or a process.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{BackendError, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};

/// The bits of an ioctl's number that name its driver.
const IOCTL_TYPE: u64 = 0xff00;
const KVM_IOCTLS: c_int = 0xae00;
const PERF_IOCTLS: c_int = 0x2400;
const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;

const WITH_ANY_ARGUMENTS: &[c_long] = &[
    // Descriptors that it has.
    SYS_read,
    SYS_write,
    SYS_pread64,
    SYS_recvfrom,
    SYS_sendto,
    SYS_poll,
    SYS_eventfd2,
    SYS_close,
    // Memory.
    SYS_brk,
    SYS_madvise,
    SYS_mremap,
    SYS_munmap,
    // Threads. Another filter answers clone3.
    SYS_clone3,
    SYS_exit,
    SYS_exit_group,
    SYS_futex,
    SYS_getpid,
    SYS_gettid,
    SYS_rseq,
    SYS_sched_getaffinity,
    SYS_sched_yield,
    SYS_set_robust_list,
    // Signals and time.
    SYS_clock_gettime,
    SYS_clock_nanosleep,
    SYS_nanosleep,
    SYS_restart_syscall,
    SYS_rt_sigprocmask,
    SYS_rt_sigreturn,
    SYS_rt_sigtimedwait,
    SYS_sigaltstack,
    SYS_timer_create,
    SYS_timer_delete,
    SYS_timer_settime,
    // The keys of hash maps.
    SYS_getrandom,
];

/// An argument's index, and what its low 32 bits must be.
type Condition = (u8, SeccompCmpOp, c_int);

pub fn calls() -> Result<BTreeMap<c_long, Vec<SeccompRule>>, BackendError> {
    let bits = |flags: c_int| MaskedEq(flags.cast_unsigned().into());
    let this_process = std::process::id().cast_signed();
    let with_conditions: [(c_long, &[Condition]); 15] = [
        (SYS_ioctl, &[(1, MaskedEq(IOCTL_TYPE), KVM_IOCTLS)]),
        (SYS_ioctl, &[(1, MaskedEq(IOCTL_TYPE), PERF_IOCTLS)]),
        (SYS_mmap, &[(2, bits(PROT_EXEC), 0)]),
        (SYS_mprotect, &[(2, bits(PROT_EXEC), 0)]),
        (SYS_clone, &[(0, bits(CLONE_THREAD), CLONE_THREAD)]),
        (SYS_prctl, &[(0, Eq, PR_SET_NAME)]),
        (SYS_rt_sigaction, &[(0, Ne, SIGSYS)]),
        (SYS_tgkill, &[(0, Eq, this_process)]),
        (SYS_sched_setscheduler, &[(0, Eq, 0)]),
        // A counter of this thread alone, which kicks it.
        (SYS_perf_event_open, &[(1, Eq, 0), (2, Eq, -1)]),
        (SYS_fcntl, &[(1, Eq, F_SETOWN_EX)]),
        (SYS_fcntl, &[(1, Eq, F_SETSIG), (2, Eq, vmm::kick_signal())]),
        (SYS_fcntl, &[(1, Eq, F_SETFL)]),
        // A debug build checks a descriptor before it closes it.
        (SYS_fcntl, &[(1, Eq, F_GETFD)]),
        // glibc says why it aborts.
        (SYS_writev, &[(0, Eq, STDERR_FILENO)]),
    ];
    let any = WITH_ANY_ARGUMENTS.iter().map(|&call| (call, Vec::new()));
    let mut calls: BTreeMap<_, _> = any.collect();
    for (call, conditions) in with_conditions {
        let conditions = conditions.iter().cloned().map(|(index, test, value)| {
            let value = value.cast_unsigned().into();
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value)
        });
        let rule = SeccompRule::new(conditions.collect::<Result<_, _>>()?)?;
        calls.entry(call).or_default().push(rule);
    }
    Ok(calls)
}
