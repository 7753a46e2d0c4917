//! Counts each CPU's context switches and page faults, which the host cannot see.

use std::fs::File;
use std::io::Read;

use agent::protocol::{CpuCounts, FromAgent, PerfEvent};
use anyhow::Result;

use crate::port::Port;

struct Counter {
    event: File,
    at_start: u64,
}

impl Counter {
    fn open(event: PerfEvent, cpu: i32) -> Result<Self> {
        Ok(Self {
            event: super::open(super::attributes(event), cpu, None)?,
            at_start: 0,
        })
    }

    fn since_start(&self) -> u64 {
        let mut count = [0; 8];
        // Reading a software counter into a large enough buffer cannot fail.
        (&self.event).read_exact(&mut count).ok();
        u64::from_ne_bytes(count).saturating_sub(self.at_start)
    }
}

pub struct CpuCounters {
    /// Context switches, then page faults.
    cpus: Vec<[Counter; 2]>,
    interval_ns: Option<u64>,
    report_at: Option<u64>,
}

impl CpuCounters {
    pub fn open(interval_ns: Option<u64>) -> Result<Self> {
        let pair = |cpu| {
            Ok([
                Counter::open(PerfEvent::CONTEXT_SWITCHES, cpu)?,
                Counter::open(PerfEvent::PAGE_FAULTS, cpu)?,
            ])
        };
        let interval_ns = interval_ns.filter(|&interval| interval > 0);
        Ok(Self {
            cpus: super::cpus().map(pair).collect::<Result<_>>()?,
            interval_ns,
            report_at: None,
        })
    }

    pub fn start(&mut self, time_ns: u64) {
        for counter in self.cpus.iter_mut().flatten() {
            counter.at_start = counter.since_start();
        }
        self.report_at = self
            .interval_ns
            .map(|interval| time_ns.saturating_add(interval));
    }

    pub fn deadline(&self) -> Option<u64> {
        self.report_at
    }

    pub fn report_if_due(&mut self, now: u64, port: &mut Port) -> Result<()> {
        let (Some(due), Some(interval)) =
            (self.report_at.filter(|&due| due <= now), self.interval_ns)
        else {
            return Ok(());
        };
        // Intervals that were missed are skipped, and the rest keep their phase.
        self.report_at = Some((now - (now - due) % interval).saturating_add(interval));
        self.report(now, port)
    }

    pub fn report(&self, time_ns: u64, port: &mut Port) -> Result<()> {
        let counts = |[switches, faults]: &[Counter; 2]| CpuCounts {
            context_switches: switches.since_start(),
            page_faults: faults.since_start(),
        };
        port.send(&FromAgent::Counters {
            time_ns,
            cpus: self.cpus.iter().map(counts).collect(),
        })
    }
}
