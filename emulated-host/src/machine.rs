//! One QEMU process, and the calls that its engine makes through the window.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use emulated_init::window::{BOARD_OFFSET, WINDOW_BYTES};
use memmap2::{MmapMut, MmapOptions};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::setsid;
use protocol::{Call, Service, TiedChild, Violation, frame};
use tracing::debug;

use crate::command::{Connections, Contents, Hardware, memory_file};
use crate::doorbell::Doorbell;
use crate::monitor::Monitor;
use crate::plugin::{Plugin, Simulation};
use crate::snapshot::State;
use crate::{Death, Error, nmi};

const PATIENCE_MS: u8 = 100;
/// Three minutes of those waits. A live engine polls many times a second.
const MAX_SILENT_WAITS: u32 = 1800;
const LOG_LINES: usize = 12;

pub struct Machine {
    qemu: TiedChild,
    monitor: Monitor,
    doorbell: Doorbell,
    window: MmapMut,
    log: File,
    /// Until then, nothing has happened that another machine could not do over.
    pub has_job: bool,
}

impl Machine {
    /// The machine executes nothing until it is told to run.
    pub fn new(
        hardware: &Hardware,
        contents: &Contents,
        simulation: Option<Simulation>,
        bell: Option<BorrowedFd>,
    ) -> Result<Self, Error> {
        let log = memory_file("log", 0)?;
        fcntl(&log, FcntlArg::F_SETFL(OFlag::O_APPEND)).map_err(io::Error::from)?;
        let window = memory_file("window", WINDOW_BYTES as u64)?;
        let (doorbell, (monitor, qemus_end)) = (Doorbell::new()?, Monitor::new()?);
        let plugin = |it| Plugin::new(it, memory_file("plugin", 0)?, &window, hardware.ram_bytes);
        let plugin = simulation.map(plugin).transpose()?;
        let connections = Connections {
            plugin: plugin.as_ref(),
            bell,
            log: &log,
            window: &window,
            monitor: qemus_end.as_fd(),
        };
        let (mut command, inherited) = hardware.command(contents, &connections)?;
        command
            .stdin(Stdio::null())
            .stdout(doorbell.button.try_clone()?)
            .stderr(log.try_clone()?);
        // A session of its own keeps the terminal's signals from it.
        // SAFETY: setsid is async-signal-safe.
        unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
        debug!("running {command:?}");
        let qemu = TiedChild::spawn(&mut command, inherited).map_err(|cause| Error::Spawn {
            path: hardware.qemu.path().into(),
            cause,
        })?;
        Ok(Self {
            qemu,
            monitor,
            doorbell,
            // SAFETY: only QEMU shares this file, and it stands still while we use the mapping.
            window: unsafe { MmapOptions::new().len(BOARD_OFFSET).map_mut(&window) }?,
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
            return Err(self.died(Death::Unstoppable));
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
                    if status.signal() == Some(libc::SIGSYS) {
                        return Err(Error::QemuStopped);
                    }
                    return Err(self.died(Death::Exited(status)));
                }
                silent_waits += 1;
                if silent_waits == MAX_SILENT_WAITS {
                    return Err(self.died(Death::Silent));
                }
                continue;
            }
            silent_waits = 0;
            let Some((call, payload)) = frame::read_call(&self.window) else {
                return Err(self.died(Death::MalformedCall));
            };
            self.has_job |= matches!(call, Call::GetJob);
            let booted = matches!(call, Call::Booted);
            let last = matches!(call, Call::Finished { .. });
            answer.clear();
            let outcome = service.answer(call, payload, &mut answer);
            frame::write_answer(&mut self.window, outcome.map(|()| &answer[..]));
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
            BrokenPipe | ConnectionReset | UnexpectedEof => self.died(Death::HungUp),
            _ => self.died(Death::Disobedient(cause)),
        })
    }

    fn died(&mut self, how: Death) -> Error {
        let mut bytes = Vec::new();
        let _ = (self.log.rewind()).and_then(|()| self.log.read_to_end(&mut bytes));
        let log = String::from_utf8_lossy(&bytes);
        match Violation::found_in(&log) {
            Some(violation) => violation.into(),
            None => Error::Died {
                how,
                log: excerpt(&log),
            },
        }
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

fn excerpt(log: &str) -> String {
    // A panic of the emulated host's kernel is only the echo of what went wrong before it.
    let lines = log
        .lines()
        .take_while(|line| !line.contains("Attempted to kill init"));
    lines
        .filter(|line| !nmi::COMPLAINTS.iter().any(|it| line.contains(it)))
        .take(LOG_LINES)
        .map(|line| format!("\n  {}", line.trim_end()))
        .collect()
}
