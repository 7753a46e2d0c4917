//! The agent's event loop, from the command's start until nothing is left to send.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use agent::protocol::{FromAgent, Job, STOP_GRACE_NS, Stream, ToAgent};
use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use tracing::info;

use crate::command::Held;
use crate::deaths::Deaths;
use crate::marks::Marks;
use crate::mounts::{self, Scratch};
use crate::port::Port;
use crate::reports::{self, Reports};
use crate::streams::Streams;
use crate::{account, clock, command, disks, network, system};

const CLOCK_SAMPLES: usize = 4;
/// How long killed processes may take to go. One stuck in the kernel must not hold up the end.
const KILL_PATIENCE_NS: u64 = 5000 * clock::MILLISECOND;
/// As a pid for `kill`: every process but init.
const EVERYONE: i32 = -1;

#[derive(Clone, Copy)]
enum Source {
    Host,
    Children,
    Marks,
    Deaths,
    Input,
    Output(Stream),
    Reports(reports::Source),
}

struct Supervisor<'a> {
    port: &'a mut Port,
    streams: Streams,
    marks: Marks,
    deaths: Option<Deaths>,
    reports: Reports,
    /// Taken once it has been reported full.
    scratch: Option<Scratch>,
    child_signals: SignalFd,
    clock_is_set: bool,
    /// While it runs.
    command: Option<Pid>,
    status: Option<u8>,
    has_children: bool,
    kill_at: Option<u64>,
}

pub fn run(job: &Job, scratch: Option<Scratch>, port: &mut Port) -> Result<()> {
    for _ in 0..CLOCK_SAMPLES {
        port.send(&FromAgent::Clock {
            monotonic_ns: clock::now(),
        })?;
    }
    if job.follow_host_clock {
        port.send(&FromAgent::BootTimeWanted {
            monotonic_ns: clock::now(),
        })?;
    }
    info!("mounting shared folders and disks");
    let account = account::resolve(&job.user)?;
    let owner = account
        .as_ref()
        .map_or((0, 0), |account| (account.uid, account.gid));
    system::prepare(job)?;
    mounts::mount_shared_folders(job, owner)?;
    disks::provide(&job.disks, owner)?;

    let children = SigSet::from(Signal::SIGCHLD);
    children.thread_block()?;
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let (streams, ends) = Streams::open(job.stdio, owner)?;
    let mut supervisor = Supervisor {
        streams,
        marks: Marks::open(job.reports.prompt_marks)?,
        deaths: Deaths::watch(),
        reports: Reports::open(&job.reports, scratch.as_ref(), port)?,
        port,
        scratch,
        child_signals: SignalFd::with_flags(&children, flags)?,
        clock_is_set: !job.follow_host_clock,
        command: None,
        status: None,
        has_children: true,
        kill_at: None,
    };
    while !supervisor.clock_is_set {
        supervisor.port.wait()?;
        supervisor.obey_host()?;
    }
    info!("starting the command");
    supervisor.release(command::spawn(job, account.as_ref(), ends)?)?;
    while supervisor.status.is_none() {
        supervisor.serve(None)?;
    }
    supervisor.wind_down(job.network.is_some())
}

impl Supervisor<'_> {
    /// Lets the command execute, once the host knows that it will.
    fn release(&mut self, held: Held) -> Result<()> {
        self.command = Some(held.pid);
        self.port.send(&FromAgent::StdinWanted)?;
        let time_ns = clock::now();
        self.reports.command_starts(time_ns);
        self.port.send(&FromAgent::Starting {
            time_ns,
            pid: held.pid.as_raw().cast_unsigned(),
        })
    }

    /// Waits for something to do, at most until `limit`, and does it.
    fn serve(&mut self, limit: Option<u64>) -> Result<()> {
        for source in self.wait(limit)? {
            match source {
                Source::Host => self.obey_host()?,
                Source::Children => self.reap()?,
                Source::Marks => self.marks.relay(self.port)?,
                Source::Deaths => self.relay_deaths()?,
                Source::Input => self.streams.input.relay(self.port)?,
                Source::Output(stream) => {
                    self.streams.output(stream).relay(self.port)?;
                    // A program that runs out of room says so, and may then clean up.
                    self.warn_if_scratch_is_full()?;
                }
                Source::Reports(source) => self.reports.serve(source, self.port)?,
            }
        }
        let now = clock::now();
        self.reports.serve_deadlines(now, self.port)?;
        if self.kill_at.take_if(|&mut time| time <= now).is_some() {
            self.signal_command(libc::SIGKILL);
        }
        if self.port.deadline().is_some_and(|time| time <= now) {
            self.port.flush()?;
        }
        Ok(())
    }

    fn wait(&self, limit: Option<u64>) -> Result<Vec<Source>> {
        let now = clock::now();
        let mut sources: Vec<(Source, BorrowedFd)> = vec![(Source::Marks, self.marks.as_fd())];
        sources.extend(self.deaths.iter().map(|log| (Source::Deaths, log.as_fd())));
        sources.extend(
            self.reports
                .waiting(now)
                .map(|(source, fd)| (Source::Reports(source), fd)),
        );
        sources.extend([
            (Source::Children, self.child_signals.as_fd()),
            (Source::Host, self.port.as_fd()),
        ]);
        sources.extend(
            self.streams
                .input
                .waiting(now)
                .map(|fd| (Source::Input, fd)),
        );
        for output in &self.streams.outputs {
            sources.extend(
                output
                    .waiting(now)
                    .map(|fd| (Source::Output(output.stream), fd)),
            );
        }
        let mut polled: Vec<_> = (sources.iter())
            .map(|&(source, fd)| match source {
                Source::Input => PollFd::new(fd, PollFlags::POLLOUT),
                _ => PollFd::new(fd, PollFlags::POLLIN),
            })
            .collect();
        let deadlines = [
            limit,
            self.kill_at,
            self.port.deadline(),
            self.streams.deadline(now),
            self.reports.deadline(now),
        ];
        let timeout = deadlines
            .into_iter()
            .flatten()
            .min()
            .map(|time| time.saturating_sub(now));
        match ppoll(
            &mut polled,
            timeout.map(|ns| Duration::from_nanos(ns).into()),
            None,
        ) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let ready = sources
            .iter()
            .zip(&polled)
            .filter(|(_, fd)| fd.any() != Some(false));
        Ok(ready.map(|(&(source, _), _)| source).collect())
    }

    fn obey_host(&mut self) -> Result<()> {
        for message in self.port.receive()? {
            match message {
                ToAgent::Job(..) => bail!("the host has sent a second job"),
                ToAgent::BootTime { since_epoch_ns } => {
                    clock::set_wall_clock(since_epoch_ns + clock::now())?;
                    self.clock_is_set = true;
                }
                ToAgent::Stdin(bytes) => self.streams.input.accept(&bytes, self.port)?,
                ToAgent::StdinClosed => self.streams.input.close(),
                ToAgent::OutputWritten { stream, bytes } => {
                    self.streams.output(stream).add_credit(bytes)
                }
                ToAgent::OutputClosed { stream } => self.streams.close_output(stream),
                ToAgent::Resize(size) => self.streams.resize(size),
                ToAgent::FollowJitDump {
                    pid,
                    path,
                    mapped_at,
                } => {
                    if let Some(maps) = &mut self.reports.jit_maps {
                        maps.follow_dump(pid, &path, mapped_at);
                    }
                }
                ToAgent::Signal(signal) => self.signal_command(signal),
                ToAgent::Stop => {
                    self.signal_command(libc::SIGTERM);
                    self.signal_command(libc::SIGCONT);
                    self.kill_at.get_or_insert(clock::now() + STOP_GRACE_NS);
                }
            }
        }
        Ok(())
    }

    fn signal_command(&self, signal: i32) {
        if let Some(command) = self.command {
            kill(-command.as_raw(), signal);
        }
    }

    fn reap(&mut self) -> Result<()> {
        self.child_signals.read_signal()?;
        loop {
            let mut wait_status = 0;
            // SAFETY: the call writes one integer. nix's own would lose a real-time signal's status.
            let pid = unsafe { libc::waitpid(-1, &raw mut wait_status, libc::WNOHANG) };
            if pid <= 0 {
                self.has_children = pid == 0;
                return Ok(());
            }
            if self
                .command
                .take_if(|command| command.as_raw() == pid)
                .is_some()
            {
                let (time_ns, status) = (clock::now(), command::shell_status(wait_status));
                self.status = Some(status);
                self.marks.finish(self.port)?;
                self.port.send(&FromAgent::Exited { time_ns, status })?;
                self.reports.command_ended(time_ns, self.port)?;
            }
        }
    }

    fn relay_deaths(&mut self) -> Result<()> {
        (self.deaths.as_mut()).map_or(Ok(()), |deaths| deaths.relay(self.port))
    }

    fn warn_if_scratch_is_full(&mut self) -> Result<()> {
        if self.scratch.take_if(|scratch| scratch.is_full()).is_none() {
            return Ok(());
        }
        self.port.warn(
            "the guest's scratch space, which is its memory, is full: \
             raise --memory, or write to a --rw folder or a --disk",
        )
    }

    fn wind_down(mut self, has_network: bool) -> Result<()> {
        self.streams.input.close();
        self.warn_if_scratch_is_full()?;
        info!("ending the processes that are left");
        kill(EVERYONE, libc::SIGKILL);
        let give_up_at = clock::now() + KILL_PATIENCE_NS;
        while self.has_children && clock::now() < give_up_at {
            self.serve(Some(give_up_at))?;
        }
        self.reports.finish(self.port)?;
        // Before the last output, which may have to wait for a slow reader.
        info!("syncing files, and sending the last output");
        disks::settle();
        loop {
            let [stdout, stderr] = &mut self.streams.outputs;
            if stdout.relay(self.port)? & stderr.relay(self.port)? {
                break;
            }
            self.port.wait()?;
            self.obey_host()?;
        }
        if has_network {
            info!("sending what is left in closed connections");
            network::let_connections_drain();
        }
        self.relay_deaths()
    }
}

/// It is no failure if there is nobody left to signal.
fn kill(target: i32, signal: i32) {
    // SAFETY: the call touches no memory. nix's own has no real-time signals.
    unsafe { libc::kill(target, signal) };
}
