//! Sends the host the symbols that JIT compilers write to `/tmp/perf-PID.map`.
//!
//! inotify says when such a file appears. From then on it is read a few times a second, since
//! waking for each line would disturb the compiler, and once more when its process ends.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions, Permissions};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};

use agent::protocol::{ByteBuf, FromAgent, JitSymbol, TaskChange, TaskEvent};
use anyhow::Result;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};

use crate::clock::{self, Holdoff, MILLISECOND};
use crate::mounts::Scratch;
use crate::port::Port;
use crate::tasks::procfs;

const READ_INTERVAL_NS: u64 = 250 * MILLISECOND;
const READ_BYTES: usize = 64 << 10;
const MAX_NAME: usize = 1024;

type FileIdentity = (u64, u64);

fn identity(path: &str) -> Option<FileIdentity> {
    fs::metadata(path)
        .ok()
        .map(|metadata| (metadata.dev(), metadata.ino()))
}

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
    /// The pid in the name of each map that an ended process left in our `/tmp`.
    left_behind: BTreeMap<WatchDescriptor, u32>,
    /// Keeps a workload that creates many files in `/tmp` from waking the agent for each.
    holdoff: Holdoff,
    read_at: u64,
}

/// A file may be left from another run, so that it is opened and not created.
const ANY_USE: AddWatchFlags = AddWatchFlags::IN_OPEN.union(AddWatchFlags::IN_MOVED_TO);

fn namespaces(pid: u32) -> [Option<FileIdentity>; 2] {
    ["pid", "mnt"].map(|kind| identity(&format!("/proc/{pid}/ns/{kind}")))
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
        let read_at = (!self.maps.is_empty()).then_some(self.read_at);
        read_at.into_iter().chain(self.holdoff.end(now)).min()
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
        if let Some(map) = Map::open(&format!("{root}/tmp/perf-{inner_pid}.map")) {
            self.maps.insert(pid, map);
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
        let ended = match change {
            TaskChange::Exec { .. } => {
                if namespaces(pid) != self.our_namespaces
                    && let Some(contained) = self.watch_contained(pid)
                {
                    self.contained.insert(pid, contained);
                }
                // The new program may go on to write the same file.
                return self.maps.get_mut(&pid).map_or(Ok(()), |map| {
                    map.relay(pid, Writer::Running, time_ns.saturating_sub(1), port)
                });
            }
            TaskChange::Exit { .. } if pid == tid => {
                self.discover()?;
                let contained = self.contained.remove(&pid);
                let map = self.maps.remove(&pid);
                if map.is_some() {
                    self.watch_left_behind(contained.map_or(pid, |process| process.inner_pid));
                }
                map
            }
            _ => None,
        };
        ended.map_or(Ok(()), |mut map| {
            map.relay(pid, Writer::Gone, time_ns.saturating_sub(1), port)
        })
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
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
        let inner_pid = pids.and_then(|pids| pids.split_whitespace().last()?.parse().ok());
        let path = format!("/proc/{pid}/root/tmp");
        let is_ours = identity(&path) == identity("/tmp");
        let tmp = if is_ours {
            self.our_tmp
        } else {
            self.inotify.add_watch(path.as_str(), ANY_USE).ok()?
        };
        self.holdoff = Holdoff::default();
        Some(Contained {
            inner_pid: inner_pid.unwrap_or(pid),
            tmp,
        })
    }

    pub fn relay_if_due(&mut self, now: u64, port: &mut Port) -> Result<()> {
        if self.maps.is_empty() || now < self.read_at {
            return Ok(());
        }
        self.read_at = now + READ_INTERVAL_NS;
        self.relay_all(Writer::Running, now, port)
    }

    fn relay_all(&mut self, writer: Writer, now: u64, port: &mut Port) -> Result<()> {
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

/// Whether a last line with no line end may still grow.
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    Running,
    Gone,
}

struct Map {
    file: File,
    /// Where the first line not yet sent begins.
    offset: u64,
}

impl Map {
    fn open(path: &str) -> Option<Self> {
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
            .open(path)
            .ok()?;
        file.metadata()
            .ok()?
            .is_file()
            .then_some(Self { file, offset: 0 })
    }

    fn relay(&mut self, pid: u32, writer: Writer, time_ns: u64, port: &mut Port) -> Result<()> {
        self.new_symbols(writer, |symbols| {
            port.queue(&FromAgent::JitSymbols {
                time_ns,
                pid,
                symbols,
            })
        })
    }

    fn new_symbols(
        &mut self,
        writer: Writer,
        mut take: impl FnMut(Vec<JitSymbol>) -> Result<()>,
    ) -> Result<()> {
        let size = self.file.metadata().map_or(0, |metadata| metadata.len());
        if size < self.offset {
            // It has been written afresh.
            self.offset = 0;
        }
        while self.offset < size {
            let mut piece = vec![0; READ_BYTES];
            let length = self.file.read_at(&mut piece, self.offset).unwrap_or(0);
            let whole_lines = match piece[..length].iter().rposition(|&byte| byte == b'\n') {
                Some(last) => last + 1,
                // A line too long to wait for, whose name will be cut anyway.
                None if length == READ_BYTES => length,
                None if length > 0 && writer == Writer::Gone => length,
                None => break,
            };
            self.offset += whole_lines as u64;
            take(
                piece[..whole_lines]
                    .split(|&byte| byte == b'\n')
                    .filter_map(parse_line)
                    .collect(),
            )?;
        }
        Ok(())
    }
}

/// `START SIZE NAME`, with the numbers in hexadecimal.
fn parse_line(mut line: &[u8]) -> Option<JitSymbol> {
    let mut number = || {
        line = line.trim_ascii();
        let digits = line.split_off(..line.iter().position(u8::is_ascii_whitespace)?)?;
        u64::from_str_radix(str::from_utf8(digits).ok()?.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (number()?, number()?);
    let name = line.trim_ascii();
    Some(JitSymbol {
        start,
        size,
        name: ByteBuf::from(&name[..name.len().min(MAX_NAME)]),
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn read(map: &mut Map, writer: Writer) -> Vec<(u64, u64, String)> {
        let mut all = Vec::new();
        map.new_symbols(writer, |symbols| {
            all.extend(symbols);
            Ok(())
        })
        .unwrap();
        all.iter()
            .map(|symbol| {
                (
                    symbol.start,
                    symbol.size,
                    String::from_utf8_lossy(&symbol.name).into(),
                )
            })
            .collect()
    }

    #[test]
    fn each_whole_line_is_read_once() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut map = Map::open(file.path().to_str().unwrap()).unwrap();
        write!(
            file,
            "10 2 JS:*fib a.js:1\r\nnot a symbol\n0x20  0x4 Interpreter\n30 8 cut"
        )
        .unwrap();
        assert_eq!(
            read(&mut map, Writer::Running),
            [
                (16, 2, "JS:*fib a.js:1".into()),
                (32, 4, "Interpreter".into())
            ]
        );
        assert_eq!(read(&mut map, Writer::Running), []);
        write!(
            file,
            " short\n40 1 {}\n50 1 last\n",
            "x".repeat(3 * READ_BYTES)
        )
        .unwrap();
        let expected = [
            (48, 8, "cut short".into()),
            (64, 1, "x".repeat(MAX_NAME)),
            (80, 1, "last".into()),
        ];
        assert_eq!(read(&mut map, Writer::Running), expected);

        fs::write(file.path(), "60 1 afresh\n").unwrap();
        assert_eq!(read(&mut map, Writer::Running), [(96, 1, "afresh".into())]);
    }

    #[test]
    fn a_last_line_needs_no_line_end_once_its_writer_has_gone() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut map = Map::open(file.path().to_str().unwrap()).unwrap();
        write!(file, "10 2 first\n20 4 last").unwrap();
        let expected = [(16, 2, "first".into()), (32, 4, "last".into())];
        assert_eq!(read(&mut map, Writer::Gone), expected);
    }
}
