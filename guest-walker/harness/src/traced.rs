//! A process on the host, stopped under ptrace, for the unwinder to look at.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use guest_walker::Registers;
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::host_process::{HostProcess, registers};

pub struct Traced {
    child: Child,
    pid: Pid,
    pub process: HostProcess,
}

impl Traced {
    /// Starts `command`, stopped at its first instruction.
    pub fn start(command: &mut Command) -> Self {
        // SAFETY: the closure makes one system call, and so is safe between fork and exec.
        let child = unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) }
            .spawn()
            .unwrap();
        let pid = Pid::from_raw(child.id().cast_signed());
        assert_eq!(
            waitpid(pid, None),
            Ok(WaitStatus::Stopped(pid, Signal::SIGTRAP))
        );
        let process = HostProcess::open(pid);
        Self {
            child,
            pid,
            process,
        }
    }

    /// Runs one instruction, or delivers `signal`. Gives the signal that stopped the process, or
    /// `None` once it has exited with status 0.
    pub fn step(&mut self, signal: Option<Signal>) -> Option<Signal> {
        ptrace::step(self.pid, signal).unwrap();
        self.wait()
    }

    pub fn run_until_signal(&mut self) -> Option<Signal> {
        ptrace::cont(self.pid, None).unwrap();
        self.wait()
    }

    fn wait(&self) -> Option<Signal> {
        match waitpid(self.pid, None).unwrap() {
            WaitStatus::Stopped(_, signal) => Some(signal),
            WaitStatus::Exited(_, 0) => None,
            other => panic!("the program ended with {other:?}"),
        }
    }

    pub fn registers(&self) -> Registers {
        registers(&ptrace::getregs(self.pid).unwrap())
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        // It has usually exited and been reaped, and then its pid is no longer ours to signal.
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
