//! Sends the host what JIT compilers write to `/tmp/perf-PID.map` and to jitdumps.
//!
//! inotify says when a map appears. From then on it is read a few times a second, since
//! waking for each line would disturb the compiler, and once more when its process forks or ends.

mod dumps;
mod map;
mod tail;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use agent::protocol::{TaskChange, TaskEvent};
use anyhow::Result;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};

use self::dumps::Dumps;
use self::map::{Map, Writer};
use self::tail::{FileIdentity, Tail, identity};
use crate::clock::{self, Holdoff, MILLISECOND};
use crate::mounts::Scratch;
use crate::port::Port;
use crate::tasks::procfs;

const READ_INTERVAL_NS: u64 = 250 * MILLISECOND;

/// A process with a pid namespace or a `/tmp` of its own.
struct Contained {
    inner_pid: u32,
    tmp: WatchDescriptor,
}

pub struct JitMaps {
    inotify: Inotify,
    our_tmp: WatchDescriptor,
    our_namespaces: [Option<FileIdentity>; 2],
    contained: BTreeMap<u32, Contained>,
    maps: BTreeMap<u32, Map>,
    dumps: Dumps,
    /// The pid in the name of each map that an ended process left in our `/tmp`.
    left_behind: BTreeMap<WatchDescriptor, u32>,
    /// Keeps a workload that creates many files in `/tmp` from waking the agent for each.
    holdoff: Holdoff,
    read_at: u64,
}

/// A file may be left from another run, so that it is opened and not created.
const ANY_USE: AddWatchFlags = AddWatchFlags::IN_OPEN.union(AddWatchFlags::IN_MOVED_TO);

fn namespaces(pid: u32) -> [Option<FileIdentity>; 2] {
    ["pid", "mnt"].map(|kind| identity(format!("/proc/{pid}/ns/{kind}")))
}

impl JitMaps {
    pub fn open(scratch: Option<&Scratch>) -> Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        let our_tmp = match scratch.and_then(|scratch| watch_scratch_tmp(&inotify, scratch)) {
            Some(watch) => watch,
            None => inotify.add_watch("/tmp", ANY_USE)?,
        };
        Ok(Self {
            inotify,
            our_tmp,
            our_namespaces: namespaces(1),
            contained: BTreeMap::new(),
            maps: BTreeMap::new(),
            dumps: Dumps::default(),
            left_behind: BTreeMap::new(),
            holdoff: Holdoff::default(),
            read_at: 0,
        })
    }

    /// The descriptor to wait on before [`discover`](Self::discover).
    pub fn waiting(&self, now: u64) -> Option<BorrowedFd<'_>> {
        self.holdoff
            .end(now)
            .is_none()
            .then(|| self.inotify.as_fd())
    }

    pub fn deadline(&self, now: u64) -> Option<u64> {
        let read_at = self.has_files().then_some(self.read_at);
        read_at.into_iter().chain(self.holdoff.end(now)).min()
    }

    fn has_files(&self) -> bool {
        !self.maps.is_empty() || !self.dumps.is_empty()
    }

    pub fn follow_dump(&mut self, pid: u32, path: &[u8], mapped_at: Range<u64>) {
        self.dumps.follow(pid, path, mapped_at);
    }

    /// Opens the maps that have appeared.
    pub fn discover(&mut self) -> Result<()> {
        while let Ok(events) = self.inotify.read_events() {
            for event in events {
                if let Some(inner_pid) = event.name.and_then(|name| pid_in_name(name.to_str()?)) {
                    self.open_map(event.wd, inner_pid);
                } else if let Some(inner_pid) = self.left_behind.remove(&event.wd) {
                    self.open_map(self.our_tmp, inner_pid);
                } else if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                    for pid in procfs::numbered_entries("/proc") {
                        self.open_map(self.our_tmp, pid);
                    }
                }
            }
            // A container's /tmp can be reached only while its process lives, so that cannot wait.
            if self.contained.is_empty() {
                self.holdoff.start(READ_INTERVAL_NS);
            }
        }
        Ok(())
    }

    fn open_map(&mut self, tmp: WatchDescriptor, inner_pid: u32) {
        // Of several containers that share a /tmp and a pid, the newest has just written the file.
        let mut contained = self.contained.iter().rev();
        let owner =
            contained.find(|(_, process)| (process.tmp, process.inner_pid) == (tmp, inner_pid));
        let pid = owner.map_or(inner_pid, |(&pid, _)| pid);
        let root = match owner {
            _ if self.maps.contains_key(&pid) => return,
            _ if tmp == self.our_tmp => String::new(),
            Some(_) => format!("/proc/{pid}/root"),
            None => return,
        };
        if let Some(tail) = Tail::open(format!("{root}/tmp/perf-{inner_pid}.map")) {
            self.maps.insert(pid, Map(tail));
        }
    }

    /// Keeps up with the processes that begin and end.
    pub fn follow(&mut self, event: &TaskEvent, port: &mut Port) -> Result<()> {
        let &TaskEvent {
            time_ns,
            pid,
            tid,
            ref change,
        } = event;
        let before_ns = time_ns.saturating_sub(1);
        match *change {
            // What the parent has named by now is the child's too.
            TaskChange::Fork { parent_pid, .. } if pid == tid => {
                self.dumps.forget(pid);
                self.relay(parent_pid, Writer::Running, before_ns, port)?;
            }
            TaskChange::Exec { .. } => {
                if namespaces(pid) != self.our_namespaces
                    && let Some(contained) = self.watch_contained(pid)
                {
                    self.contained.insert(pid, contained);
                }
                // The new program may go on to write the same map.
                self.relay(pid, Writer::Running, before_ns, port)?;
                self.dumps.forget(pid);
            }
            TaskChange::Exit { .. } if pid == tid => {
                self.discover()?;
                self.relay(pid, Writer::Gone, before_ns, port)?;
                self.dumps.forget(pid);
                let contained = self.contained.remove(&pid);
                if self.maps.remove(&pid).is_some() {
                    self.watch_left_behind(contained.map_or(pid, |process| process.inner_pid));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn relay(&mut self, pid: u32, writer: Writer, time_ns: u64, port: &mut Port) -> Result<()> {
        self.dumps.relay(pid, time_ns, port)?;
        (self.maps.get_mut(&pid)).map_or(Ok(()), |map| map.relay(pid, writer, time_ns, port))
    }

    /// The next process with this pid writes the file again, and so creates none.
    fn watch_left_behind(&mut self, inner_pid: u32) {
        let path = format!("/tmp/perf-{inner_pid}.map");
        let once = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_ONESHOT;
        if let Ok(watch) = self.inotify.add_watch(path.as_str(), once) {
            self.left_behind.insert(watch, inner_pid);
        }
    }

    fn watch_contained(&mut self, pid: u32) -> Option<Contained> {
        let path = format!("/proc/{pid}/root/tmp");
        let is_ours = identity(&path) == identity("/tmp");
        let tmp = if is_ours {
            self.our_tmp
        } else {
            self.inotify.add_watch(path.as_str(), ANY_USE).ok()?
        };
        self.holdoff = Holdoff::default();
        Some(Contained {
            inner_pid: procfs::inner_pid(pid).unwrap_or(pid),
            tmp,
        })
    }

    pub fn relay_if_due(&mut self, now: u64, port: &mut Port) -> Result<()> {
        if !self.has_files() || now < self.read_at {
            return Ok(());
        }
        self.read_at = now + READ_INTERVAL_NS;
        self.relay_all(Writer::Running, now, port)
    }

    fn relay_all(&mut self, writer: Writer, now: u64, port: &mut Port) -> Result<()> {
        self.dumps.relay_all(now, port)?;
        self.maps
            .iter_mut()
            .try_for_each(|(&pid, map)| map.relay(pid, writer, now, port))
    }

    pub fn finish(mut self, port: &mut Port) -> Result<()> {
        self.discover()?;
        self.relay_all(Writer::Gone, clock::now(), port)
    }
}

/// Watches the overlay's upper `/tmp`, where even a file left on the host is created when it is
/// first written. So files that are only opened cost nothing.
fn watch_scratch_tmp(inotify: &Inotify, scratch: &Scratch) -> Option<WatchDescriptor> {
    statfs("/tmp")
        .ok()
        .filter(|stats| stats.filesystem_type() == OVERLAYFS_SUPER_MAGIC)?;
    // Any change copies the folder up.
    let mode: Permissions = fs::metadata("/tmp").ok()?.permissions();
    fs::set_permissions("/tmp", mode).ok()?;
    let upper = format!("/proc/self/fd/{}/tmp", scratch.0.as_raw_fd());
    inotify
        .add_watch(
            upper.as_str(),
            AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVED_TO,
        )
        .ok()
}

fn pid_in_name(name: &str) -> Option<u32> {
    name.strip_prefix("perf-")?
        .strip_suffix(".map")?
        .parse()
        .ok()
}
