//! What `/proc` says of the tasks that are alive.

use std::fs::{self, File};
use std::io::Read;

use agent::protocol::{ByteBuf, TaskChange, TaskEvent};

/// A longer command line is cut here.
const MAX_COMMAND_LINE: usize = 32 << 10;
const PF_KTHREAD: u64 = 0x0020_0000;

/// In one read, which gives all of these files that fits. Empty if the task has gone.
fn read(path: &str, most: usize) -> Vec<u8> {
    let mut bytes = vec![0; most];
    let length = File::open(path)
        .and_then(|mut file| file.read(&mut bytes))
        .unwrap_or(0);
    bytes.truncate(length);
    bytes
}

pub fn argv(pid: u32) -> Vec<ByteBuf> {
    let path = format!("/proc/{pid}/cmdline");
    let mut line = read(&path, 1024);
    if line.len() == 1024 {
        line = read(&path, MAX_COMMAND_LINE);
    }
    let arguments = line.split_inclusive(|&byte| byte == 0);
    arguments
        .map(|argument| ByteBuf::from(argument.strip_suffix(b"\0").unwrap_or(argument)))
        .collect()
}

pub fn name(pid: u32) -> Option<ByteBuf> {
    Stat::read(pid, pid).map(|stat| stat.name)
}

pub fn parent(pid: u32) -> Option<u32> {
    Stat::read(pid, pid).map(|stat| stat.parent_pid)
}

/// The pid that a process sees as its own.
pub fn inner_pid(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let pids = status
        .lines()
        .find_map(|line| line.strip_prefix("NSpid:"))?;
    pids.split_whitespace().last()?.parse().ok()
}

#[derive(Debug, PartialEq)]
struct Stat {
    name: ByteBuf,
    is_zombie: bool,
    parent_pid: u32,
    kernel_thread: bool,
    threads: u64,
}

impl Stat {
    fn read(pid: u32, tid: u32) -> Option<Self> {
        let path = if pid == tid {
            format!("/proc/{pid}/stat")
        } else {
            format!("/proc/{pid}/task/{tid}/stat")
        };
        Self::parse(&read(&path, 1024))
    }

    fn parse(line: &[u8]) -> Option<Self> {
        // The name is in parentheses, and may itself hold any byte.
        let open = line.iter().position(|&byte| byte == b'(')?;
        let close = line.iter().rposition(|&byte| byte == b')')?;
        let fields: Vec<_> = str::from_utf8(&line[close + 1..])
            .ok()?
            .split_whitespace()
            .take(18)
            .collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Self {
            name: ByteBuf::from(line.get(open + 1..close)?),
            is_zombie: matches!(*fields.first()?, "Z" | "X"),
            parent_pid: number(1)?.try_into().ok()?,
            kernel_thread: number(6)? & PF_KTHREAD != 0,
            threads: number(17)?,
        })
    }
}

pub fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// Every living task, with each process's first thread before its others.
pub fn living_tasks(time_ns: u64) -> Vec<TaskEvent> {
    let mut tasks = Vec::new();
    for pid in numbered_entries("/proc") {
        let Some(first) = Stat::read(pid, pid).filter(|stat| !stat.is_zombie || stat.threads > 1)
        else {
            continue;
        };
        let others = if first.threads > 1 {
            numbered_entries(&format!("/proc/{pid}/task"))
        } else {
            Vec::new()
        };
        let others = others.into_iter().filter(|&tid| tid != pid);
        let others = others.filter_map(|tid| Some((tid, Stat::read(pid, tid)?)));
        for (
            tid,
            Stat {
                name,
                parent_pid,
                kernel_thread,
                ..
            },
        ) in [(pid, first)].into_iter().chain(others)
        {
            let argv = if tid == pid && !kernel_thread {
                argv(pid)
            } else {
                Vec::new()
            };
            let change = TaskChange::Existing {
                parent_pid,
                name,
                argv,
                kernel_thread,
            };
            tasks.push(TaskEvent {
                time_ns,
                pid,
                tid,
                change,
            });
        }
    }
    tasks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_the_fields_after_it() {
        let line = b"7 (a) Z 9 (\xff\n) S 2 0 0 0 -1 2129984 0 0 0 0 0 0 0 0 20 0 3 0 11 0 0\n";
        let name = ByteBuf::from(*b"a) Z 9 (\xff\n");
        let expected = Stat {
            name,
            is_zombie: false,
            parent_pid: 2,
            kernel_thread: true,
            threads: 3,
        };
        assert_eq!(Stat::parse(line), Some(expected));
        assert_eq!(Stat::parse(b") 7 ("), None);
    }

    #[test]
    fn reads_this_process() {
        let pid = std::process::id();
        let arguments: Vec<_> = std::env::args().map(ByteBuf::from).collect();
        assert_eq!(argv(pid), arguments);
        assert_eq!(
            Stat::read(pid, pid).unwrap().parent_pid,
            std::os::unix::process::parent_id()
        );
    }
}
