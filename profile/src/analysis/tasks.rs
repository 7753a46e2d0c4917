//! What the timeline says of a task at some moment.

use rustc_hash::FxHashMap;

use crate::format::facts::{TaskChange, TaskId};
use crate::read::Recording;

/// The last of `entries`, which are in order of time, that is not after `time_ns`.
fn latest<T: Copy>(entries: Option<&Vec<(u64, T)>>, time_ns: u64) -> Option<(u64, T)> {
    let entries = entries?;
    let until = entries.partition_point(|entry| entry.0 <= time_ns);
    entries[..until].last().copied()
}

/// When each thread id began and ended, in order.
pub(crate) struct Lifetimes(FxHashMap<TaskId, Vec<(u64, Option<u64>)>>);

impl Lifetimes {
    pub fn new(recording: &Recording) -> Self {
        let mut lives = FxHashMap::<_, Vec<_>>::default();
        for event in &recording.tasks {
            let lives = lives.entry(event.task).or_insert_with(|| vec![(0, None)]);
            match (&event.change, lives.last_mut()) {
                (TaskChange::Fork { .. }, _) => lives.push((event.time_ns, None)),
                (TaskChange::Exit { .. }, Some((_, end))) => *end = Some(event.time_ns),
                _ => {}
            }
        }
        Self(lives)
    }

    pub fn around(&self, task: TaskId, time_ns: u64) -> (u64, Option<u64>) {
        latest(self.0.get(&task), time_ns).unwrap_or((0, None))
    }
}

type Argv<'a> = &'a [Vec<u8>];

/// The command lines that each pid had, in order.
pub(crate) struct CommandLines<'a>(FxHashMap<u32, Vec<(u64, Argv<'a>)>>);

impl<'a> CommandLines<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let mut lines = Self(FxHashMap::default());
        for event in (recording.tasks.iter()).filter(|it| it.task.pid == it.task.tid) {
            let argv = match &event.change {
                TaskChange::Existing { argv, .. } | TaskChange::Exec { argv, .. } => &argv[..],
                TaskChange::Fork { parent, .. } => lines.of(parent.pid, event.time_ns),
                _ => continue,
            };
            (lines.0.entry(event.task.pid).or_default()).push((event.time_ns, argv));
        }
        lines
    }

    pub fn of(&self, pid: u32, time_ns: u64) -> Argv<'a> {
        latest(self.0.get(&pid), time_ns).map_or(&[], |(_, argv)| argv)
    }
}
