//! Counts events for the command and each of its descendants.
//!
//! Each CPU's counters are sampled at every context switch, and what they gained since the last
//! goes to the task that is leaving. Inherited counters would be simpler, but they are reprogrammed
//! at each switch, which on a virtual PMU costs several exits.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use agent::protocol::{ByteBuf, FromAgent, MAX_COUNTED_PROCESSES, PerfEvent, ProcessCounts};
use anyhow::Result;
use perf_event_open_sys::bindings as sys;

use super::ring::Ring;
use crate::clock::{self, MILLISECOND};
use crate::port::Port;

const RING_BYTES: usize = 512 << 10;
/// Records are applied in order of time, once no CPU can still be writing an earlier one.
const SETTLING_NS: u64 = 20 * MILLISECOND;
/// What perf gives as the pid of a task that has been reaped before its last switch.
const REAPED: u32 = u32::MAX;
const AGENT_PID: u32 = 1;
/// In a sample, after the task, the time, the group's size and the leader's own count.
const MEMBER_COUNTS_OFFSET: usize = 32;

enum Change {
    Fork { parent_pid: u32 },
    Named(ByteBuf),
    Ran { gains: Vec<u64> },
}

struct Cpu {
    ring: Ring,
    _members: Vec<File>,
    /// `None` after records were lost, when the next gain is nobody's in particular.
    last_counts: Option<Vec<u64>>,
    last_to_exit: u32,
}

pub struct ProcessCounters {
    cpus: Vec<Cpu>,
    /// For each event asked for, whether the guest can count it.
    countable: Vec<bool>,
    /// By time and pid.
    unapplied: Vec<(u64, u32, Change)>,
    /// In order of birth.
    processes: Vec<ProcessCounts>,
    /// The index of the process that holds each pid, or last did.
    by_pid: BTreeMap<u32, usize>,
    /// Processes past the limit.
    unlisted: u64,
    lost: u64,
}

impl ProcessCounters {
    pub fn open(events: &[PerfEvent]) -> Result<Self> {
        let mut leader = super::attributes(PerfEvent::CONTEXT_SWITCHES);
        leader.__bindgen_anon_1.sample_period = 1;
        leader.sample_type |= u64::from(sys::PERF_SAMPLE_READ);
        leader.read_format = sys::PERF_FORMAT_GROUP.into();
        leader.set_task(1);
        leader.set_comm(1);
        // A member that joins a running group may not count until the group is next scheduled.
        leader.set_disabled(1);
        leader.set_pinned(1);

        let mut countable = vec![true; events.len()];
        let mut cpus = Vec::new();
        for cpu in super::cpus() {
            let ring = Ring::open(leader, cpu, RING_BYTES)?;
            let mut members = Vec::new();
            for (&event, countable) in events.iter().zip(&mut countable).filter(|(_, can)| **can) {
                match super::open(super::attributes(event), cpu, Some(&ring.event)) {
                    Ok(member) => members.push(member),
                    Err(_) if cpu == 0 => *countable = false,
                    Err(error) => return Err(error.into()),
                }
            }
            super::enable(&ring.event)?;
            let last_counts = Some(vec![0; members.len()]);
            cpus.push(Cpu {
                ring,
                _members: members,
                last_counts,
                last_to_exit: 0,
            });
        }
        Ok(Self {
            cpus,
            countable,
            unapplied: Vec::new(),
            processes: Vec::new(),
            by_pid: BTreeMap::new(),
            unlisted: 0,
            lost: 0,
        })
    }

    pub fn waiting(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cpus.iter().map(|cpu| cpu.ring.as_fd())
    }

    pub fn collect(&mut self) {
        self.apply_until(clock::now().saturating_sub(SETTLING_NS));
    }

    /// Reports every process, in order of birth.
    pub fn finish(mut self, port: &mut Port) -> Result<()> {
        self.apply_until(u64::MAX);
        for process in self.processes {
            port.queue(&FromAgent::ProcessCounts(vec![process]))?;
        }
        if self.unlisted > 0 {
            port.warn(format!("--per-process lists {MAX_COUNTED_PROCESSES} processes; {} more are counted as part of their parents", self.unlisted))?;
        }
        if self.lost > 0 {
            port.warn(format!(
                "counts by process are too low: {} perf records were lost",
                self.lost
            ))?;
        }
        Ok(())
    }

    fn apply_until(&mut self, time_ns: u64) {
        self.read_rings();
        self.unapplied.sort_by_key(|&(time, ..)| time);
        let later = self.unapplied.split_off(
            self.unapplied
                .partition_point(|&(time, ..)| time <= time_ns),
        );
        for (_, pid, change) in std::mem::replace(&mut self.unapplied, later) {
            let process = self
                .by_pid
                .get(&pid)
                .map(|&index| &mut self.processes[index]);
            match (change, process) {
                (Change::Fork { parent_pid }, _) => self.forked(pid, parent_pid),
                (Change::Named(name), Some(process)) if process.pid == pid => process.name = name,
                (Change::Ran { gains }, Some(process)) => {
                    process
                        .counts
                        .iter_mut()
                        .flatten()
                        .zip(gains)
                        .for_each(|(count, gain)| *count += gain);
                }
                _ => {}
            }
        }
    }

    fn forked(&mut self, pid: u32, parent_pid: u32) {
        self.by_pid.remove(&pid);
        let parent = self.by_pid.get(&parent_pid).copied();
        // The agent's only child of its own making is the command.
        if parent.is_none() && parent_pid != AGENT_PID {
            return;
        }
        if self.processes.len() == MAX_COUNTED_PROCESSES {
            self.by_pid.extend(parent.map(|parent| (pid, parent)));
            self.unlisted += 1;
            return;
        }
        let name = parent.map(|parent| self.processes[parent].name.clone());
        let counts = self
            .countable
            .iter()
            .map(|countable| countable.then_some(0));
        self.by_pid.insert(pid, self.processes.len());
        self.processes.push(ProcessCounts {
            pid,
            parent_pid,
            parent,
            name: name.unwrap_or_default(),
            counts: counts.collect(),
        });
    }

    fn read_rings(&mut self) {
        let members = self
            .countable
            .iter()
            .filter(|&&countable| countable)
            .count();
        for cpu in &mut self.cpus {
            for record in cpu.ring.drain() {
                let (body, pid) = (record.body, record.body.u32(0));
                let (.., time_ns) = record.origin();
                match record.kind {
                    sys::PERF_RECORD_SAMPLE => {
                        let count = |member| body.u64(MEMBER_COUNTS_OFFSET + 8 * member);
                        let Some(mut gains) =
                            cpu.last_counts.replace((0..members).map(count).collect())
                        else {
                            continue;
                        };
                        for (member, last) in gains.iter_mut().enumerate() {
                            *last = count(member).saturating_sub(*last);
                        }
                        let pid = if pid == REAPED { cpu.last_to_exit } else { pid };
                        self.unapplied
                            .push((body.u64(8), pid, Change::Ran { gains }));
                    }
                    sys::PERF_RECORD_FORK if pid == body.u32(8) => {
                        self.unapplied.push((
                            time_ns,
                            pid,
                            Change::Fork {
                                parent_pid: body.u32(4),
                            },
                        ));
                    }
                    sys::PERF_RECORD_COMM if pid == body.u32(4) => {
                        self.unapplied.push((
                            time_ns,
                            pid,
                            Change::Named(ByteBuf::from(body.text(8))),
                        ));
                    }
                    sys::PERF_RECORD_EXIT => cpu.last_to_exit = pid,
                    sys::PERF_RECORD_LOST => {
                        self.lost += body.u64(8);
                        cpu.last_counts = None;
                    }
                    _ => {}
                }
            }
        }
    }
}
