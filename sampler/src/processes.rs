//! Reads each sampled process's command line and cgroup, about once a second.

use guest_walker::Task;

use crate::tracer::{Code, Tracer};
use crate::{Machine, SeenProcess};

/// Past this many, all are read again; and past this many between two polls, no more are.
const MAX_PROCESSES: usize = 8 << 10;

impl<M: Machine> Tracer<'_, M> {
    /// Comes before each sample of `task`.
    pub fn see_process(&mut self, task: Option<&Task>, time_ns: u64) {
        let Some(task) = task.filter(|it| it.pid != 0) else {
            return;
        };
        let key = (task.pid, task.process_start_ns, task.process_name);
        if (self.seen.get(&key)).is_some_and(|&at_ns| time_ns < at_ns + SeenProcess::INTERVAL_NS) {
            return;
        }
        let machine = &self.shared.machine;
        let Some(facts) = self.walker.process_facts(machine, task, &mut Code(machine)) else {
            return;
        };
        if self.seen.len() >= MAX_PROCESSES {
            self.seen.clear();
        }
        let mut waiting = self.shared.seen_processes.lock();
        if waiting.len() < MAX_PROCESSES {
            self.seen.insert(key, time_ns);
            waiting.push(SeenProcess {
                time_ns,
                pid: task.pid,
                start_ns: task.process_start_ns,
                name: task.process_name,
                facts,
            });
        }
    }
}
