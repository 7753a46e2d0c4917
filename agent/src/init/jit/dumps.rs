//! Relays the jitdumps that the host has found in processes' mappings.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use agent::protocol::FromAgent;
use anyhow::Result;

use super::tail::Tail;
use crate::port::Port;
use crate::tasks::procfs;

const MAX_ANCESTORS: usize = 8;

/// By the process that writes each.
#[derive(Default)]
pub struct Dumps(BTreeMap<u32, Tail>);

fn pid_in_path(path: &[u8]) -> Option<u32> {
    let digits = path
        .strip_suffix(b".dump")?
        .rsplit(|&byte| byte == b'-')
        .next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

impl Dumps {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `pid` has the file mapped, and either writes it or was forked from its writer.
    pub fn follow(&mut self, pid: u32, path: &[u8], Range { start, end }: Range<u64>) {
        let named = pid_in_path(path);
        let writer = std::iter::successors(Some(pid), |&it| procfs::parent(it))
            .take(MAX_ANCESTORS)
            .find(|&it| procfs::inner_pid(it) == named);
        let writer = writer.unwrap_or(pid);
        // The first way reaches into a container, and the second serves once the process has ended.
        if !self.0.contains_key(&writer)
            && let Some(tail) = Tail::open(format!("/proc/{pid}/map_files/{start:x}-{end:x}"))
                .or_else(|| Tail::open(OsStr::from_bytes(path)))
        {
            self.0.insert(writer, tail);
        }
    }

    pub fn forget(&mut self, pid: u32) {
        self.0.remove(&pid);
    }

    pub fn relay(&mut self, pid: u32, time_ns: u64, port: &mut Port) -> Result<()> {
        (self.0.get_mut(&pid)).map_or(Ok(()), |tail| relay(tail, pid, time_ns, port))
    }

    pub fn relay_all(&mut self, time_ns: u64, port: &mut Port) -> Result<()> {
        (self.0.iter_mut()).try_for_each(|(&pid, tail)| relay(tail, pid, time_ns, port))
    }
}

fn relay(tail: &mut Tail, pid: u32, time_ns: u64, port: &mut Port) -> Result<()> {
    tail.read(|offset, piece| {
        port.queue(&FromAgent::JitDump {
            time_ns,
            monotonic_ns: time_ns,
            pid,
            is_start: offset == 0,
            bytes: piece.to_vec().into(),
        })?;
        Ok(piece.len())
    })
}
