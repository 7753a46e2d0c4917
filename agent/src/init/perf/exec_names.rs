//! The name that each exec gave its process, which `/proc` may have lost by the time we look.

use agent::protocol::ByteBuf;
use anyhow::Result;
use perf_event_open_sys::bindings as sys;

use super::ring::Ring;

const RING_BYTES: usize = 64 << 10;
/// Names stay unclaimed only if an exec fails past its point of no return, or its event is lost.
const MAX_UNCLAIMED: usize = 4096;

pub struct ExecNames {
    rings: Vec<Ring>,
    /// The time, pid and name of each exec, oldest first.
    unclaimed: Vec<(u64, u32, ByteBuf)>,
}

impl ExecNames {
    pub fn open() -> Result<Self> {
        let mut attributes = super::attributes(super::DUMMY);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        let rings = super::cpus().map(|cpu| Ring::open(attributes, cpu, RING_BYTES));
        Ok(Self {
            rings: rings.collect::<Result<_>>()?,
            unclaimed: Vec::new(),
        })
    }

    pub fn collect(&mut self) {
        for record in self.rings.iter_mut().flat_map(Ring::drain) {
            if record.kind == sys::PERF_RECORD_COMM
                && record.misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0
            {
                let (.., time_ns) = record.origin();
                self.unclaimed.push((
                    time_ns,
                    record.body.u32(0),
                    ByteBuf::from(record.body.text(8)),
                ));
            }
        }
        self.unclaimed.sort_by_key(|&(time_ns, ..)| time_ns);
        self.unclaimed
            .drain(..self.unclaimed.len().saturating_sub(MAX_UNCLAIMED));
    }

    /// The name from the exec that `pid` completed at `time_ns`.
    pub fn claim(&mut self, pid: u32, time_ns: u64) -> Option<ByteBuf> {
        let earlier = self
            .unclaimed
            .extract_if(.., |(time, owner, _)| *owner == pid && *time <= time_ns);
        earlier.last().map(|(.., name)| name)
    }

    /// Whether `pid` has begun an exec that is not yet claimed.
    pub fn has_more(&self, pid: u32) -> bool {
        self.unclaimed.iter().any(|&(_, owner, _)| owner == pid)
    }
}
