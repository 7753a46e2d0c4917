//! Holds one thread still with ptrace, for a moment.
//!
//! The thread is traced only meanwhile. So its signals do not wait for vmprof, and if vmprof dies
//! the kernel lets the thread go.

use std::marker::PhantomData;
use std::os::fd::RawFd;

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

pub const KVM_RUN: u64 = 0xae80;
/// The kernel's own codes for a system call that is to be started again.
const ERESTARTNOHAND: i64 = 514;
const ERESTART_RESTARTBLOCK: i64 = 516;

/// Dropping it lets the thread go.
pub struct Stop {
    thread: Pid,
    /// One that the thread was about to take, or 0.
    signal: i32,
    /// The descriptor on which `KVM_RUN` has just returned.
    pub left_vcpu: Option<RawFd>,
    /// It was stopped already, as by SIGSTOP, and will stay so.
    pub was_stopped: bool,
    /// Only the thread that traces can let go.
    on_this_thread: PhantomData<*const ()>,
}

/// The code and status of what `thread` reports. nix cannot report a real-time signal, which is what
/// VMMs kick their vCPUs with.
fn wait_for(thread: Pid, options: i32) -> nix::Result<(i32, i32)> {
    let id = thread.as_raw().cast_unsigned();
    loop {
        // SAFETY: all zeroes are a valid `siginfo_t`, and `waitid` fills it in with a status.
        let (outcome, report) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let outcome = libc::waitid(libc::P_PID, id, &raw mut info, options | libc::__WALL);
            (outcome, (info.si_code, info.si_status()))
        };
        match Errno::result(outcome) {
            Err(Errno::EINTR) => {}
            outcome => return outcome.map(|_| report),
        }
    }
}

impl Stop {
    pub fn of(thread: Pid) -> nix::Result<Self> {
        ptrace::seize(thread, ptrace::Options::empty())?;
        let mut stop = Self {
            thread,
            signal: 0,
            left_vcpu: None,
            was_stopped: false,
            on_this_thread: PhantomData,
        };
        ptrace::interrupt(thread)?;
        // To take the report would clear a signal in it, which our death would then lose.
        let (code, status) = wait_for(thread, libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT)?;
        match (code, status >> 8, status & 0xff) {
            (libc::CLD_TRAPPED, 0, signal) => stop.signal = signal,
            (libc::CLD_TRAPPED, _, signal) => stop.was_stopped = signal != libc::SIGTRAP,
            _ => return Err(Errno::ESRCH),
        }

        let mut registers = ptrace::getregs(thread)?;
        let (call, outcome) = (
            registers.orig_rax.cast_signed(),
            registers.rax.cast_signed(),
        );
        if call == libc::SYS_ioctl && is_kvm_run(registers.rsi) {
            stop.left_vcpu = registers.rdi.try_into().ok();
        } else if call >= 0 && outcome == -ERESTART_RESTARTBLOCK {
            // It had just begun a timed sleep. The kernel would resume that by `restart_syscall`,
            // which the VMM's seccomp filter need not allow. This repeats the call itself.
            registers.rax = (-ERESTARTNOHAND).cast_unsigned();
            ptrace::setregs(thread, registers)?;
        }
        Ok(stop)
    }
}

/// An ioctl's request has 32 bits.
pub fn is_kvm_run(request: u64) -> bool {
    request & 0xffff_ffff == KVM_RUN
}

impl Drop for Stop {
    fn drop(&mut self) {
        let signal = libc::c_long::from(self.signal);
        // SAFETY: nix cannot pass on a real-time signal. This request reads no memory.
        let outcome = unsafe { libc::ptrace(libc::PTRACE_DETACH, self.thread.as_raw(), 0, signal) };
        if outcome != 0 {
            // It is being killed, and its process cannot be reaped before we have heard of that.
            let _ = wait_for(self.thread, libc::WEXITED);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::{Child, Command, Stdio};

    use super::*;

    fn start_touchy(folder: &tempfile::TempDir) -> (Child, Pid) {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/touchy.c");
        let program = folder.path().join("touchy");
        let mut gcc = Command::new("gcc");
        gcc.args(["-O2", "-Wall", "-Wextra", "-Werror", source, "-o"]);
        assert!(gcc.arg(&program).status().unwrap().success());
        let mut command = Command::new(program);
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let pid = Pid::from_raw(child.id().cast_signed());
        (child, pid)
    }

    #[test]
    fn a_thread_keeps_its_signals_its_sleeps_and_its_filter_however_it_is_let_go() {
        let folder = tempfile::tempdir().unwrap();
        let (mut child, pid) = start_touchy(&folder);
        let (mut stops, mut with_signal) = (0, [0; 2]);
        while stops < 2000 || with_signal.iter().any(|&count| count < 5) {
            stops += 1;
            assert!(stops < 500_000, "no stop meets a signal");
            // A tracer's thread that ends is to the kernel as one that is killed.
            let dies = stops % 2 == 0;
            let tracer = std::thread::spawn(move || {
                let stop = std::iter::repeat_with(|| Stop::of(pid))
                    .find(|it| !matches!(it, Err(Errno::EPERM)));
                let stop = stop.unwrap().unwrap();
                let signal = stop.signal;
                if dies {
                    std::mem::forget(stop);
                }
                signal
            });
            with_signal[usize::from(dies)] += u32::from(tracer.join().unwrap() != 0);
        }
        assert_eq!(child.wait().unwrap().code(), Some(0));
    }

    #[test]
    fn a_process_that_is_killed_while_it_is_held_is_let_go() {
        let folder = tempfile::tempdir().unwrap();
        let (mut child, pid) = start_touchy(&folder);
        let stop = Stop::of(pid).unwrap();
        child.kill().unwrap();
        drop(stop);
        assert_eq!(Stop::of(pid).err(), Some(Errno::ESRCH));
    }
}
