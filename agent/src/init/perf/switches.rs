//! Logs every context switch.

use std::os::fd::{AsFd, BorrowedFd};

use agent::protocol::{FromAgent, Switch};
use anyhow::Result;
use perf_event_open_sys::bindings as sys;

use super::ring::Ring;
use crate::clock::{self, MILLISECOND};
use crate::port::Port;

const RING_BYTES: usize = 512 << 10;
const SWITCHES_PER_MESSAGE: usize = 2048;
/// So that a recording that is cut short has all but its last moments.
const RELAY_INTERVAL_NS: u64 = 500 * MILLISECOND;

pub struct SwitchLog {
    /// Each with the switches that were lost since the last that was sent.
    rings: Vec<(Ring, u64)>,
    relay_at: u64,
}

impl SwitchLog {
    pub fn open() -> Result<Self> {
        let mut attributes = super::attributes(super::DUMMY);
        attributes.set_context_switch(1);
        let rings = super::cpus().map(|cpu| Ok((Ring::open(attributes, cpu, RING_BYTES)?, 0)));
        Ok(Self {
            rings: rings.collect::<Result<_>>()?,
            relay_at: clock::now() + RELAY_INTERVAL_NS,
        })
    }

    pub fn waiting(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|(ring, _)| ring.as_fd())
    }

    pub fn deadline(&self) -> u64 {
        self.relay_at
    }

    pub fn relay(&mut self, port: &mut Port) -> Result<()> {
        for (cpu, (ring, lost)) in (0..).zip(&mut self.rings) {
            let mut switches = Vec::new();
            for record in ring.drain() {
                // The kernel writes two records for a switch, and either has all of it.
                if record.kind == sys::PERF_RECORD_LOST {
                    *lost += record.body.u64(8).div_ceil(2);
                } else if record.kind == sys::PERF_RECORD_SWITCH_CPU_WIDE
                    && record.misc & sys::PERF_RECORD_MISC_SWITCH_OUT != 0
                {
                    let (from_pid, from_tid, time_ns) = record.origin();
                    let (to_pid, to_tid) = (record.body.u32(0), record.body.u32(4));
                    let preempted = record.misc & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0;
                    switches.push(Switch {
                        time_ns,
                        from_pid,
                        from_tid,
                        to_pid,
                        to_tid,
                        preempted,
                    });
                }
            }
            for switches in switches.chunks(SWITCHES_PER_MESSAGE).map(<[_]>::to_vec) {
                port.queue(&FromAgent::Switches {
                    cpu,
                    switches,
                    lost: std::mem::take(lost),
                })?;
            }
        }
        self.relay_at = clock::now() + RELAY_INTERVAL_NS;
        port.flush()
    }
}
