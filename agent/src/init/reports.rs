//! Joins the optional reports: tasks, JIT symbols, context switches and counters.
//!
//! One that the guest's kernel cannot give is a warning, and the command runs without it.

use std::os::fd::{AsFd, BorrowedFd};

use agent::protocol::{self, FromAgent};
use anyhow::Result;

use crate::jit::JitMaps;
use crate::mounts::Scratch;
use crate::perf::{CpuCounters, ProcessCounters, SwitchLog};
use crate::port::Port;
use crate::tasks::Timeline;

#[derive(Clone, Copy)]
pub enum Source {
    Tasks,
    JitMaps,
    Switches,
    ProcessCounters,
}

#[derive(Default)]
pub struct Reports {
    timeline: Option<Timeline>,
    pub jit_maps: Option<JitMaps>,
    switches: Option<SwitchLog>,
    cpu_counters: Option<CpuCounters>,
    process_counters: Option<ProcessCounters>,
}

impl Reports {
    pub fn open(
        wanted: &protocol::Reports,
        scratch: Option<&Scratch>,
        port: &mut Port,
    ) -> Result<Self> {
        let mut reports = Self::default();
        if wanted.timeline {
            let timeline = Timeline::open(port);
            reports.timeline = or_warn(timeline, "timeline of processes", "PROC_EVENTS", port)?;
            reports.jit_maps =
                or_warn(JitMaps::open(scratch), "JIT symbols", "INOTIFY_USER", port)?;
        }
        if wanted.switches {
            reports.switches = or_warn(SwitchLog::open(), "context switches", "PERF_EVENTS", port)?;
        }
        if let Some(counting) = &wanted.counters {
            let counters = CpuCounters::open(counting.interval_ns);
            reports.cpu_counters = or_warn(counters, "counts from the guest", "PERF_EVENTS", port)?;
            if !counting.per_process.is_empty() {
                let counters = ProcessCounters::open(&counting.per_process);
                reports.process_counters =
                    or_warn(counters, "counts by process", "PERF_EVENTS", port)?;
            }
        }
        Ok(reports)
    }

    pub fn command_starts(&mut self, time_ns: u64) {
        if let Some(counters) = &mut self.cpu_counters {
            counters.start(time_ns);
        }
    }

    pub fn command_ended(&mut self, time_ns: u64, port: &mut Port) -> Result<()> {
        self.cpu_counters
            .take()
            .map_or(Ok(()), |counters| counters.report(time_ns, port))
    }

    /// The descriptors to wait on until they can be read.
    pub fn waiting(&self, now: u64) -> impl Iterator<Item = (Source, BorrowedFd<'_>)> {
        let tasks = self
            .timeline
            .iter()
            .map(|timeline| (Source::Tasks, timeline.as_fd()));
        let maps = self
            .jit_maps
            .iter()
            .filter_map(move |maps| maps.waiting(now));
        let switches = self.switches.iter().flat_map(SwitchLog::waiting);
        let counters = self
            .process_counters
            .iter()
            .flat_map(ProcessCounters::waiting);
        tasks
            .chain(maps.map(|fd| (Source::JitMaps, fd)))
            .chain(switches.map(|fd| (Source::Switches, fd)))
            .chain(counters.map(|fd| (Source::ProcessCounters, fd)))
    }

    pub fn serve(&mut self, source: Source, port: &mut Port) -> Result<()> {
        let served = match source {
            Source::Tasks => self.timeline.as_mut().map(|timeline| {
                timeline.receive()?.into_iter().try_for_each(|event| {
                    // First, since the host takes symbols to belong to the program that it last heard of.
                    self.jit_maps
                        .as_mut()
                        .map_or(Ok(()), |maps| maps.follow(&event, port))?;
                    port.queue(&FromAgent::Tasks(vec![event]))
                })
            }),
            Source::JitMaps => self.jit_maps.as_mut().map(JitMaps::discover),
            Source::Switches => self.switches.as_mut().map(|log| log.relay(port)),
            Source::ProcessCounters => self
                .process_counters
                .as_mut()
                .map(ProcessCounters::collect)
                .map(Ok),
        };
        served.unwrap_or(Ok(()))
    }

    pub fn deadline(&self, now: u64) -> Option<u64> {
        let deadlines = [
            self.jit_maps.as_ref().and_then(|maps| maps.deadline(now)),
            self.switches.as_ref().map(SwitchLog::deadline),
            self.cpu_counters.as_ref().and_then(CpuCounters::deadline),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn serve_deadlines(&mut self, now: u64, port: &mut Port) -> Result<()> {
        if let Some(maps) = &mut self.jit_maps {
            maps.relay_if_due(now, port)?;
        }
        if let Some(log) = self.switches.as_mut().filter(|log| log.deadline() <= now) {
            log.relay(port)?;
        }
        self.cpu_counters
            .as_mut()
            .map_or(Ok(()), |counters| counters.report_if_due(now, port))
    }

    /// Sends what is left, once every process has gone.
    pub fn finish(&mut self, port: &mut Port) -> Result<()> {
        while self.timeline.as_ref().is_some_and(Timeline::awaits_exits) {
            self.serve(Source::Tasks, port)?;
        }
        self.serve(Source::Switches, port)?;
        self.jit_maps
            .take()
            .map_or(Ok(()), |maps| maps.finish(port))?;
        self.process_counters
            .take()
            .map_or(Ok(()), |counters| counters.finish(port))?;
        port.flush()
    }
}

fn or_warn<T>(opened: Result<T>, loss: &str, option: &str, port: &mut Port) -> Result<Option<T>> {
    if let Err(error) = &opened {
        port.warn(format!(
            "no {loss}, for which the guest's kernel needs CONFIG_{option}: {error:#}"
        ))?;
    }
    Ok(opened.ok())
}
