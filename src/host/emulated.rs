//! Runs the emulated host, and answers the calls that its engine makes through the window.
//!
//! The doorbell is QEMU's stdout: a pipe with room for one packet. The engine writes two bytes.
//! The first fills the pipe and wakes us; QEMU then blocks on the second until we take the first,
//! which we do once the answer is in the window. No instruction runs meanwhile, so a clock that
//! counts instructions cannot tell how long an answer took.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use engine::protocol::Call;
use engine::window::{self, DOORBELL_PORT, MODULES_DIR, WINDOW_BYTES, WINDOW_SLOT};
use images::emulated_host::{self, EmulatedHost, Qemu};
use images::{Cache, Kernel};
use memmap2::{Mmap, MmapMut};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid, setsid};

use super::{Service, injection};
use crate::embedded;

const PATIENCE_MS: u8 = 100;
/// Three minutes of those waits. A live engine polls many times a second.
const MAX_SILENT_WAITS: u32 = 1800;
const INSTRUCTIONS_PER_MS: u64 = 1_000_000;
const LOG_LINES: usize = 12;

pub struct Emulator {
    pub qemu: Qemu,
    pub kernel: Kernel,
    /// The kernel could not be adapted to a fault of QEMU's.
    pub may_repeat_interrupts: bool,
    initramfs: File,
    cpus: u8,
    guest_memory_bytes: u64,
    deterministic: bool,
}

impl Emulator {
    pub fn prepare(
        qemu: Qemu,
        cache: &Cache,
        cpus: u8,
        guest_memory_bytes: u64,
        deterministic: bool,
    ) -> Result<Self> {
        let kernel = cache.emulated_host_kernel()?;
        let mut modules = kernel.modules_for(&["kvm_amd"])?;
        let vmlinux = File::open(&kernel.elf)?;
        // SAFETY: a kernel is not changed while it is being booted.
        let vmlinux = unsafe { Mmap::map(&vmlinux) }?;
        let may_repeat_interrupts = (modules.last_mut())
            .and_then(|kvm_amd| injection::exit_after_each(&mut kvm_amd.bytes, &vmlinux))
            .is_none();
        let mut initramfs = inheritable_file("initramfs")?;
        initramfs.write_all(&emulated_host::initramfs(
            embedded::ENGINE,
            modules,
            MODULES_DIR,
        ))?;
        Ok(Self {
            qemu,
            kernel,
            may_repeat_interrupts,
            initramfs,
            cpus,
            guest_memory_bytes,
            deterministic,
        })
    }

    pub(super) fn run(&self, service: &dyn Service) -> Result<()> {
        let (mut log, window_file) = (inheritable_file("log")?, inheritable_file("window")?);
        window_file.set_len(WINDOW_BYTES as u64)?;
        // SAFETY: only QEMU shares this file, and it stands still while we use the mapping.
        let mut window = unsafe { MmapMut::map_mut(&window_file) }?;
        let mut command = self.qemu.command(&EmulatedHost {
            kernel: &self.kernel,
            initramfs: &inherited_path(&self.initramfs),
            cpus: window::host_cpus(self.cpus),
            guest_memory_bytes: self.guest_memory_bytes,
            deterministic: self.deterministic,
            tsc_khz: if self.deterministic {
                INSTRUCTIONS_PER_MS
            } else {
                measure_tsc_khz()
            },
            log: &inherited_path(&log),
            window: &inherited_path(&window_file),
            window_bytes: WINDOW_BYTES,
            window_slot: WINDOW_SLOT,
            doorbell_port: DOORBELL_PORT,
        });
        let mut doorbell = Doorbell::new()?;
        fcntl(&log, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        command
            .stdin(Stdio::null())
            .stdout(doorbell.button.try_clone()?)
            .stderr(log.try_clone()?);
        let mut qemu = Process::spawn(&mut command)
            .with_context(|| format!("cannot start {}", self.qemu.path().display()))?;

        let (mut answer, mut silent_waits) = (Vec::new(), 0);
        while !service.is_abandoned() {
            if !doorbell.wait()? {
                if let Some(status) = qemu.0.try_wait()? {
                    bail!(
                        "the emulated host ended early (QEMU's {status}){}",
                        excerpt(&mut log)
                    );
                }
                silent_waits += 1;
                if silent_waits == MAX_SILENT_WAITS {
                    bail!(
                        "the emulated host has stopped answering{}",
                        excerpt(&mut log)
                    );
                }
                continue;
            }
            silent_waits = 0;
            let (call, payload) =
                window::read_call(&window).context("the emulated host sent a malformed call")?;
            let last = matches!(call, Call::Finished(_));
            answer.clear();
            let outcome = service.answer(call, payload, &mut answer);
            if last {
                break;
            }
            window::write_answer(&mut window, outcome.map(|()| &answer[..]));
            doorbell.release()?;
        }
        Ok(())
    }
}

struct Doorbell {
    bell: PipeReader,
    button: PipeWriter,
    rung_before: bool,
    /// The second byte of the last call is yet to be read.
    released: bool,
}

impl Doorbell {
    fn new() -> io::Result<Self> {
        let (bell, button) = io::pipe()?;
        fcntl(&button, FcntlArg::F_SETPIPE_SZ(1))?;
        fcntl(&button, FcntlArg::F_SETFL(OFlag::O_DIRECT))?;
        Ok(Self {
            bell,
            button,
            rung_before: false,
            released: false,
        })
    }

    /// Waits a short while for a call.
    fn wait(&mut self) -> io::Result<bool> {
        loop {
            match poll(
                &mut [PollFd::new(self.bell.as_fd(), PollFlags::POLLIN)],
                PATIENCE_MS,
            ) {
                Ok(0) | Err(Errno::EINTR) => return Ok(false),
                Err(errno) => return Err(errno.into()),
                Ok(_) if std::mem::take(&mut self.released) => self.bell.read_exact(&mut [0])?,
                Ok(_) => break,
            }
        }
        if !std::mem::replace(&mut self.rung_before, true) {
            // QEMU made the pipe non-blocking, and would sleep 100 µs between its attempts.
            fcntl(&self.button, FcntlArg::F_SETFL(OFlag::O_DIRECT))?;
        }
        Ok(true)
    }

    fn release(&mut self) -> io::Result<()> {
        self.released = true;
        self.bell.read_exact(&mut [0])
    }
}

/// A child that does not outlive its handle, nor the thread that started it.
struct Process(Child);

impl Process {
    fn spawn(command: &mut Command) -> io::Result<Self> {
        let parent = getpid();
        let tie_to_parent = move || {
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

/// QEMU's CPU reads this machine's own TSC.
fn measure_tsc_khz() -> u64 {
    // Of several readings, the one that was least interrupted.
    let read_both = || {
        let readings = [(); 16].map(|()| {
            // SAFETY: every x86-64 CPU has RDTSC.
            let (before, ticks) = (Instant::now(), unsafe { std::arch::x86_64::_rdtsc() });
            (before.elapsed(), before, ticks)
        });
        readings.into_iter().fold(readings[0], Ord::min)
    };
    let (_, start, first) = read_both();
    std::thread::sleep(Duration::from_millis(10));
    let (_, end, last) = read_both();
    let khz = u128::from(last.wrapping_sub(first)) * 1_000_000 / (end - start).as_nanos();
    u64::try_from(khz).unwrap_or(u64::MAX)
}

/// A file in memory, so that nothing is left on disk however vmprof ends.
fn inheritable_file(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MFdFlags::empty())?.into())
}

fn inherited_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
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
