//! Records what memory says of each process, whenever that is new.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::io::Write;

use profile::{Recorder, TaskChange, TaskEvent, TaskId};
use sampler::SeenProcess;

/// Past this many, all are written again.
const MAX_PROCESSES: usize = 64 << 10;

pub struct ProcessWriter {
    /// An agent tells every command line, and when it changed.
    has_agent: bool,
    /// A hash of what was last written, by pid and start.
    written: HashMap<(u32, u64), u64>,
}

impl ProcessWriter {
    pub fn new(has_agent: bool) -> Self {
        Self {
            has_agent,
            written: HashMap::new(),
        }
    }

    pub fn record(&mut self, process: SeenProcess, recorder: &mut Recorder<impl Write>) {
        let SeenProcess {
            time_ns,
            pid,
            start_ns,
            name,
            facts,
        } = process;
        if self.written.len() >= MAX_PROCESSES {
            self.written.clear();
        }
        let hash = (self.written.hasher()).hash_one((name, &facts.argv, &facts.cgroup));
        if self.written.insert((pid, start_ns), hash) == Some(hash) {
            return;
        }
        if let Some(path) = &facts.cgroup {
            recorder.cgroup(pid, start_ns, path);
        }
        if !self.has_agent {
            recorder.task_event(TaskEvent {
                time_ns,
                task: TaskId { pid, tid: pid },
                change: TaskChange::Existing {
                    parent_pid: facts.parent_pid,
                    name: name.into_iter().take_while(|&byte| byte != 0).collect(),
                    argv: facts.argv,
                },
            });
        }
    }
}
