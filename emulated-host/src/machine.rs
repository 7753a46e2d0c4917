//! One QEMU process, and the calls that its engine makes through the window.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use emulated_init::window::{self, WINDOW_BYTES};
use engine::protocol::Call;
use memmap2::MmapMut;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid, setsid};

use crate::command::{Connections, Contents, Hardware, memory_file};
use crate::doorbell::Doorbell;
use crate::monitor::Monitor;
use crate::snapshot::State;
use crate::{Error, Service};

const PATIENCE_MS: u8 = 100;
/// Three minutes of those waits. A live engine polls many times a second.
const MAX_SILENT_WAITS: u32 = 1800;
const LOG_LINES: usize = 12;

pub struct Machine {
    qemu: Process,
    monitor: Monitor,
    doorbell: Doorbell,
    window: MmapMut,
    log: File,
    /// Until then, nothing has happened that another machine could not do over.
    pub has_job: bool,
}

impl Machine {
    /// The machine executes nothing until it is told to run.
    pub fn new(hardware: &Hardware, contents: &Contents) -> Result<Self, Error> {
        let log = memory_file("log", 0)?;
        fcntl(&log, FcntlArg::F_SETFL(OFlag::O_APPEND)).map_err(io::Error::from)?;
        let window = memory_file("window", WINDOW_BYTES as u64)?;
        let (doorbell, (monitor, qemus_end)) = (Doorbell::new()?, Monitor::new()?);
        let connections = Connections {
            log: &log,
            window: &window,
            monitor: qemus_end.as_fd(),
        };
        let (mut command, inherited) = hardware.command(contents, &connections);
        command
            .stdin(Stdio::null())
            .stdout(doorbell.button.try_clone()?)
            .stderr(log.try_clone()?);
        let qemu = Process::spawn(&mut command, inherited).map_err(|cause| Error::Spawn {
            path: hardware.qemu.path().into(),
            cause,
        })?;
        Ok(Self {
            qemu,
            monitor,
            doorbell,
            // SAFETY: only QEMU shares this file, and it stands still while we use the mapping.
            window: unsafe { MmapMut::map_mut(&window) }?,
            log,
            has_job: false,
        })
    }

    /// Readies the machine to boot, or to go on from `state`.
    pub fn load(&mut self, state: Option<&State>) -> Result<(), Error> {
        self.doorbell.released = state.is_some_and(|state| state.is_ringing);
        self.control(|monitor| {
            monitor.greet()?;
            state.map_or(Ok(()), |state| monitor.restore(&state.devices))
        })
    }

    /// Runs until the engine has finished, or the run is abandoned.
    pub fn run(&mut self, service: &dyn Service) -> Result<(), Error> {
        self.control(Monitor::run)?;
        while self.serve_until_booted(service)? {
            self.doorbell.release()?;
        }
        Ok(())
    }

    /// Runs until the guest's agent waits, and stops there. `None` if the run ended before that.
    pub fn boot(&mut self, service: &dyn Service) -> Result<Option<State>, Error> {
        self.control(Monitor::run)?;
        if !self.serve_until_booted(service)? {
            return Ok(None);
        }
        self.control(Monitor::order_stop)?;
        self.doorbell.release()?;
        let mut devices = self.control(Monitor::save)?;
        forget_window_address(&mut devices);
        if self.doorbell.wait(0)? {
            return Err(self.died("did not stop for its snapshot".into()));
        }
        Ok(Some(State {
            devices,
            is_ringing: self.doorbell.released,
        }))
    }

    /// Answers calls. Returns `true` at [`Call::Booted`], with the engine still held.
    fn serve_until_booted(&mut self, service: &dyn Service) -> Result<bool, Error> {
        let (mut answer, mut silent_waits) = (Vec::new(), 0);
        while !service.is_abandoned() {
            if !self.doorbell.wait(PATIENCE_MS)? {
                if let Some(status) = self.qemu.0.try_wait()? {
                    return Err(self.died(format!("ended early (QEMU's {status})")));
                }
                silent_waits += 1;
                if silent_waits == MAX_SILENT_WAITS {
                    return Err(self.died("has stopped answering".into()));
                }
                continue;
            }
            silent_waits = 0;
            let Some((call, payload)) = window::read_call(&self.window) else {
                return Err(self.died("sent a malformed call".into()));
            };
            self.has_job |= matches!(call, Call::Job);
            let booted = matches!(call, Call::Booted);
            let last = matches!(call, Call::Finished(_));
            answer.clear();
            let outcome = service.answer(call, payload, &mut answer);
            window::write_answer(&mut self.window, outcome.map(|()| &answer[..]));
            if last || booted {
                return Ok(booted);
            }
            self.doorbell.release()?;
        }
        Ok(false)
    }

    fn control<T>(&mut self, work: impl FnOnce(&mut Monitor) -> io::Result<T>) -> Result<T, Error> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        work(&mut self.monitor).map_err(|cause| match cause.kind() {
            BrokenPipe | ConnectionReset | UnexpectedEof => self.died("ended early".into()),
            _ => self.died(format!("does not obey its monitor: {cause}")),
        })
    }

    fn died(&mut self, what: String) -> Error {
        let log = excerpt(&mut self.log);
        Error::Died { what, log }
    }
}

/// QEMU refuses a state whose shared memory lay elsewhere than it does now. But it compares before it
/// has restored the PCI bus, while the window is still at 0.
fn forget_window_address(state: &mut [u8]) {
    let entry = [&b"window"[..], &(WINDOW_BYTES as u64).to_be_bytes()].concat();
    let found = (state.windows(entry.len())).position(|bytes| bytes == entry);
    let address = found.and_then(|at| state[at + entry.len()..].first_chunk_mut());
    address.into_iter().for_each(|address| *address = [0; 8]);
}

/// A child that does not outlive its handle, nor the thread that started it.
struct Process(Child);

impl Process {
    fn spawn(command: &mut Command, inherited: Vec<i32>) -> io::Result<Self> {
        let parent = getpid();
        let tie_to_parent = move || {
            for &descriptor in &inherited {
                // SAFETY: the caller holds each of them open until the child has started.
                let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
                fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::empty()))?;
            }
            // A session of its own keeps the terminal's signals from it.
            setsid()?;
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            if getppid() == parent {
                Ok(())
            } else {
                Err(Errno::ESRCH.into())
            }
        };
        // SAFETY: between fork and exec, the closure makes only async-signal-safe system calls.
        unsafe { command.pre_exec(tie_to_parent) }.spawn().map(Self)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It has no state worth a clean shutdown, and may be gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn excerpt(log: &mut File) -> String {
    let mut bytes = Vec::new();
    let _ = log.rewind().and_then(|()| log.read_to_end(&mut bytes));
    let text = String::from_utf8_lossy(&bytes);
    // A panic of the emulated host's kernel is only the echo of what went wrong before it.
    let lines = text
        .lines()
        .take_while(|line| !line.contains("Attempted to kill init"));
    lines
        .take(LOG_LINES)
        .map(|line| format!("\n  {}", line.trim_end()))
        .collect()
}
