//! A running process on the host, whose threads are stopped now and then for the unwinder to look at.

use std::fs;
use std::process::{Child, Command};
use std::time::Duration;

use guest_walker::{Process, Registers, VirtAddr};
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::host_process::{HostProcess, registers};

const SYSCALL: [u8; 2] = [0x0f, 0x05];

pub struct Sampled {
    child: Child,
    pub process: HostProcess,
}

impl Sampled {
    /// Starts `command`, which must run until this is dropped.
    pub fn start(command: &mut Command) -> Self {
        let child = command.spawn().unwrap();
        let pid = Pid::from_raw(child.id().cast_signed());
        // Until then the child has this program's memory, or only a part of its own.
        while fs::read_link(format!("/proc/{pid}/exe")).ok() == std::env::current_exe().ok()
            || !fs::read_to_string(format!("/proc/{pid}/maps"))
                .is_ok_and(|it| it.contains("[vdso]"))
        {
            std::thread::yield_now();
        }
        let process = HostProcess::open(pid);
        Self { child, process }
    }

    /// After a moment, stops each running thread in turn, and shows it to `look` before each of its
    /// next `steps` instructions. A system call, which could block, ends that early.
    pub fn sample(&mut self, steps: usize, mut look: impl FnMut(&mut HostProcess, &Registers)) {
        std::thread::sleep(Duration::from_micros(200));
        assert_eq!(self.child.try_wait().unwrap(), None, "the program ended");
        for thread in fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap() {
            let thread = thread.unwrap();
            let status = fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
            if status.contains(") R ") {
                let tid = thread.file_name().to_str().unwrap().parse().unwrap();
                self.hold(Pid::from_raw(tid), steps, &mut look);
            }
        }
    }

    fn hold(
        &mut self,
        tid: Pid,
        steps: usize,
        look: &mut impl FnMut(&mut HostProcess, &Registers),
    ) {
        ptrace::seize(tid, ptrace::Options::empty()).unwrap();
        ptrace::interrupt(tid).unwrap();
        let mut signal = wait_for_stop(tid);
        self.process.read_mappings();
        for left in (0..steps).rev() {
            let held = ptrace::getregs(tid).unwrap();
            self.process.thread_pointer = Some(VirtAddr(held.fs_base));
            look(&mut self.process, &registers(&held));
            let mut next = [0; 2];
            self.process.read_code(VirtAddr(held.rip), &mut next);
            let is_in_system_call = held.orig_rax.cast_signed() >= 0;
            if left == 0 || next == SYSCALL || is_in_system_call {
                break;
            }
            ptrace::step(tid, signal).unwrap();
            signal = wait_for_stop(tid);
        }
        ptrace::detach(tid, signal).unwrap();
    }
}

/// Gives the signal that the thread was about to get, if it is the program's own.
fn wait_for_stop(tid: Pid) -> Option<Signal> {
    match waitpid(tid, Some(WaitPidFlag::__WALL)).unwrap() {
        WaitStatus::Stopped(_, Signal::SIGTRAP) | WaitStatus::PtraceEvent(..) => None,
        WaitStatus::Stopped(_, signal) => Some(signal),
        other => panic!("the program ended with {other:?}"),
    }
}

impl Drop for Sampled {
    fn drop(&mut self) {
        // After a panic a thread may still be traced, and then waiting would never end.
        if self.child.try_wait().is_ok_and(|status| status.is_none())
            && self.child.kill().is_ok()
            && !std::thread::panicking()
        {
            let _ = self.child.wait();
        }
    }
}
