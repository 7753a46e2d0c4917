//! The engine's seccomp filter: it keeps to its descriptors, its memory and its threads.

mod allowed;

use std::ffi::c_void;
use std::io;

use libc::{c_int, c_uint};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use protocol::Violation;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

/// Whether this kernel can filter system calls, and signal a forbidden one.
pub fn host_has_seccomp() -> bool {
    let (operation, action) = (libc::SECCOMP_GET_ACTION_AVAIL, libc::SECCOMP_RET_TRAP);
    // SAFETY: the call only reads `action`.
    unsafe { libc::syscall(libc::SYS_seccomp, operation, 0, &raw const action) == 0 }
}

/// Confines this process, which must have had no second thread, for good. A forbidden call is not
/// made: the process writes a [`Violation`] to stderr, and exits.
pub fn confine() -> io::Result<()> {
    pmu::read_host_files();
    // SAFETY: it only sets a number. For more arenas, glibc would read /sys and /proc.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    let handler = SigHandler::SigAction(report_and_exit);
    let action = SigAction::new(handler, SaFlags::SA_SIGINFO, SigSet::all());
    // SAFETY: the handler makes only async-signal-safe calls.
    unsafe { sigaction(Signal::SIGSYS, &action) }?;
    install_filters().map_err(io::Error::other)
}

fn install_filters() -> Result<(), seccompiler::Error> {
    use SeccompAction::{Allow, Errno, Trap};
    // A filter cannot read the flags of clone3. Told that there is none, glibc uses clone.
    let clone3 = [(libc::SYS_clone3, Vec::new())].into();
    for (rules, otherwise, action) in [
        (clone3, Allow, Errno(libc::ENOSYS.cast_unsigned())),
        (allowed::calls()?, Trap, Allow),
    ] {
        let filter = SeccompFilter::new(rules, otherwise, action, TargetArch::x86_64)?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    }
    Ok(())
}

/// `siginfo_t`, as the kernel fills it for SIGSYS.
#[repr(C)]
struct CallInfo {
    signal: c_int,
    errno: c_int,
    code: c_int,
    address: *const c_void,
    number: c_int,
    architecture: c_uint,
}

extern "C" fn report_and_exit(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a whole `siginfo_t`, which is the larger of the two.
    let violation = Violation(unsafe { (*info.cast::<CallInfo>()).number });
    let mut buffer = [0; 64];
    let line = violation.line(&mut buffer);
    // SAFETY: the first call reads `line`. Both are async-signal-safe.
    unsafe {
        libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
        libc::_exit(128 + signal)
    }
}
