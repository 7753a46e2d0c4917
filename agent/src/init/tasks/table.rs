//! Turns the kernel's events into a timeline in which every task has a name, begins and ends once,
//! and a process ends with its last thread.

use std::collections::BTreeMap;

use agent::protocol::{ByteBuf, TaskChange, TaskEvent};

use super::connector::{Event, Kind};

#[derive(Default)]
struct Process {
    /// Names by tid. The first thread's stays until the process ends.
    threads: BTreeMap<u32, ByteBuf>,
    first_thread_exited: bool,
    kernel_thread: bool,
}

#[derive(Default)]
pub struct Table {
    processes: BTreeMap<u32, Process>,
    /// Forks up to this time may have been seen in `/proc` already.
    surveyed_until: u64,
}

impl Table {
    /// Starts again from a survey of `/proc` that ended at `time_ns`.
    pub fn reset(&mut self, living: &[TaskEvent], time_ns: u64) {
        *self = Self {
            processes: BTreeMap::new(),
            surveyed_until: time_ns,
        };
        for task in living {
            if let TaskChange::Existing {
                name,
                kernel_thread,
                ..
            } = &task.change
            {
                let process = self.processes.entry(task.pid).or_default();
                process.threads.insert(task.tid, name.clone());
                process.kernel_thread = *kernel_thread;
            }
        }
    }

    /// Whether any process but the agent has yet to be seen to end.
    pub fn has_user_processes(&self) -> bool {
        self.processes
            .range(2..)
            .any(|(_, process)| !process.kernel_thread)
    }

    fn name(&self, pid: u32, tid: u32) -> Option<&ByteBuf> {
        self.processes.get(&pid)?.threads.get(&tid)
    }

    pub fn apply(
        &mut self,
        Event {
            time_ns,
            pid,
            tid,
            kind,
        }: Event,
        timeline: &mut Vec<TaskEvent>,
    ) {
        let mut add = |tid, change| {
            timeline.push(TaskEvent {
                time_ns,
                pid,
                tid,
                change,
            })
        };
        if let Kind::Fork {
            parent_pid,
            parent_tid,
        } = kind
        {
            if time_ns <= self.surveyed_until && self.name(pid, tid).is_some() {
                return;
            }
            // For a thread, the kernel names the parent of its process and not its creator.
            let (parent_pid, parent_tid) = if pid == tid {
                (parent_pid, parent_tid)
            } else {
                (pid, pid)
            };
            let name = self
                .name(parent_pid, parent_tid)
                .cloned()
                .unwrap_or_default();
            if pid == tid {
                let kernel_thread = self
                    .processes
                    .get(&parent_pid)
                    .is_some_and(|parent| parent.kernel_thread);
                self.processes.insert(
                    pid,
                    Process {
                        kernel_thread,
                        ..Process::default()
                    },
                );
            }
            self.processes
                .entry(pid)
                .or_default()
                .threads
                .insert(tid, name.clone());
            return add(tid, TaskChange::Fork { parent_pid, name });
        }
        let Some(process) = self.processes.get_mut(&pid) else {
            return;
        };
        match kind {
            Kind::Exec { name, argv } => {
                // Whichever thread executed has taken over the first one's tid. The rest are gone.
                let old_name = process.threads.remove(&pid);
                let name = name.or(old_name).unwrap_or_default();
                process
                    .threads
                    .keys()
                    .for_each(|&other| add(other, TaskChange::Exit { status: 0 }));
                *process = Process {
                    threads: [(pid, name.clone())].into(),
                    ..Process::default()
                };
                add(pid, TaskChange::Exec { name, argv });
            }
            Kind::Rename(name) => {
                if let Some(known) = process.threads.get_mut(&tid) {
                    known.clone_from(&name);
                    add(tid, TaskChange::Rename { name });
                }
            }
            Kind::Exit { status } => {
                if tid == pid {
                    process.first_thread_exited = true;
                } else if process.threads.remove(&tid).is_some() {
                    add(tid, TaskChange::Exit { status });
                }
                if process.first_thread_exited && process.threads.len() <= 1 {
                    self.processes.remove(&pid);
                    add(pid, TaskChange::Exit { status });
                }
            }
            Kind::Fork { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> ByteBuf {
        ByteBuf::from(text)
    }

    /// What follows the events, given a shell with pid 10 that was surveyed at time 0.
    fn timeline(events: Vec<(u32, u32, Kind)>) -> Vec<(u32, TaskChange)> {
        let change = TaskChange::Existing {
            parent_pid: 1,
            name: name("sh"),
            argv: vec![],
            kernel_thread: false,
        };
        let mut table = Table::default();
        table.reset(
            &[TaskEvent {
                time_ns: 0,
                pid: 10,
                tid: 10,
                change,
            }],
            0,
        );
        let mut timeline = Vec::new();
        for (time_ns, (pid, tid, kind)) in (0..).zip(events) {
            table.apply(
                Event {
                    time_ns,
                    pid,
                    tid,
                    kind,
                },
                &mut timeline,
            );
        }
        timeline
            .into_iter()
            .map(|event| (event.tid, event.change))
            .collect()
    }

    const BY_INIT: Kind = Kind::Fork {
        parent_pid: 1,
        parent_tid: 1,
    };

    #[test]
    fn a_fork_that_the_survey_saw_is_not_repeated_and_names_are_inherited() {
        let events = vec![
            (10, 10, BY_INIT),
            (10, 10, Kind::Rename(name("renamed"))),
            (
                11,
                11,
                Kind::Fork {
                    parent_pid: 10,
                    parent_tid: 10,
                },
            ),
        ];
        let expected = [
            (
                10,
                TaskChange::Rename {
                    name: name("renamed"),
                },
            ),
            (
                11,
                TaskChange::Fork {
                    parent_pid: 10,
                    name: name("renamed"),
                },
            ),
        ];
        assert_eq!(timeline(events), expected);
    }

    #[test]
    fn a_process_ends_with_its_last_thread() {
        let events = vec![
            (10, 12, BY_INIT),
            (10, 10, Kind::Exit { status: 0 }),
            (10, 12, Kind::Exit { status: 3 }),
        ];
        let expected = [
            (
                12,
                TaskChange::Fork {
                    parent_pid: 10,
                    name: name("sh"),
                },
            ),
            (12, TaskChange::Exit { status: 3 }),
            (10, TaskChange::Exit { status: 3 }),
        ];
        assert_eq!(timeline(events), expected);
    }

    #[test]
    fn an_exec_by_another_thread_continues_the_process() {
        let events = vec![
            (10, 12, BY_INIT),
            (10, 10, Kind::Exit { status: 0 }),
            (
                10,
                10,
                Kind::Exec {
                    name: Some(name("next")),
                    argv: vec![],
                },
            ),
            (10, 10, Kind::Exit { status: 7 }),
        ];
        let expected = [
            (12, TaskChange::Exit { status: 0 }),
            (
                10,
                TaskChange::Exec {
                    name: name("next"),
                    argv: vec![],
                },
            ),
            (10, TaskChange::Exit { status: 7 }),
        ];
        assert_eq!(timeline(events)[1..], expected);
    }
}
