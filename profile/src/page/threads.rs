//! A page's processes and threads, each of them one through its renames and execs.

use std::collections::HashMap;
use std::hash::Hash;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::run::Run;
use crate::analysis::tasks::{CommandLines, Lifetimes};
use crate::format::facts::TaskId;
use crate::format::record::TextId;
use crate::text::{command_line, fit, printable};

/// A task can be sampled this long before its fork or exec is reported.
const EARLY_NS: u64 = 1_000_000;
/// Some threads take a name for each request.
const MOST_NAMES: usize = 5;
const MOST_ARGUMENT_COLUMNS: usize = 400;

#[derive(Serialize)]
pub(super) struct Process {
    pid: u32,
    name: String,
    /// Without the program's own name.
    arguments: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Thread {
    tid: u32,
    process: usize,
    name: String,
    earlier_names: Vec<String>,
}

#[derive(Default)]
pub(super) struct Threads {
    pub processes: Numbered<String, Process>,
    pub threads: Numbered<(usize, String), Thread>,
    /// By sample, through all runs.
    pub of_sample: Vec<usize>,
    /// For each run, its tasks and their threads.
    pub tasks: Vec<Vec<(TaskId, usize)>>,
}

/// Ids differ between runs, so the Nth of a name in one stands for the Nth in the other.
pub(super) struct Numbered<K, T> {
    items: IndexMap<(K, usize), T>,
    seen_in_run: HashMap<K, usize>,
}

impl<K, T> Default for Numbered<K, T> {
    fn default() -> Self {
        Self {
            items: IndexMap::new(),
            seen_in_run: HashMap::new(),
        }
    }
}

impl<K: Hash + Eq + Clone, T> Numbered<K, T> {
    fn add(&mut self, name: K, item: T) -> usize {
        let seen = self.seen_in_run.entry(name.clone()).or_default();
        *seen += 1;
        let entry = self.items.entry((name, *seen));
        let index = entry.index();
        entry.or_insert(item);
        index
    }

    pub fn all(&self) -> Vec<&T> {
        self.items.values().collect()
    }
}

/// A pid, and when its process started.
type ProcessKey = (u32, u64);

impl Threads {
    pub fn new(runs: &[Run<'_>]) -> Self {
        let mut threads = Self::default();
        runs.iter().for_each(|run| threads.add(run));
        threads
    }

    fn add(&mut self, run: &Run<'_>) {
        let recording = run.recording;
        let lifetimes = Lifetimes::new(recording);
        // The last name of each process, and when it was last seen.
        let mut processes = IndexMap::<ProcessKey, (TextId, u64)>::new();
        // By process, birth and tid. The last name is the thread's last.
        let mut threads = IndexMap::<(ProcessKey, u64, u32), IndexSet<TextId>>::new();
        let mut keys = Vec::new();
        for sample in &run.samples {
            let thread = recording.thread_of(sample);
            let TaskId { pid, tid } = thread.task;
            let process = (pid, thread.process_start_ns);
            processes.insert(process, (thread.process_name, sample.time_ns));
            let (birth, _) = lifetimes.around(thread.task, sample.time_ns.saturating_add(EARLY_NS));
            let entry = threads.entry((process, if pid == tid { 0 } else { birth }, tid));
            keys.push(entry.index());
            let names = entry.or_default();
            let (index, _) = names.insert_full(thread.name);
            names.swap_indices(index, names.len() - 1);
        }

        let text = |id| printable(recording.text(id)).into_owned();
        let command_lines = CommandLines::new(recording);
        self.processes.seen_in_run.clear();
        self.threads.seen_in_run.clear();
        let mut process_ids = HashMap::new();
        for (key, (name, time_ns)) in processes.sorted_by(|a, _, b, _| a.cmp(b)) {
            let argv = command_lines
                .of(key.0, time_ns.saturating_add(EARLY_NS))
                .iter()
                .skip(1);
            let argv: Vec<_> = argv.map(|it| String::from_utf8_lossy(it).into()).collect();
            let process = Process {
                pid: key.0,
                name: text(name),
                arguments: fit(&command_line(&argv), MOST_ARGUMENT_COLUMNS).into_owned(),
            };
            process_ids.insert(key, self.processes.add(text(name), process));
        }
        let mut in_order: Vec<_> = threads.into_iter().enumerate().collect();
        in_order.sort_by_key(|(_, (key, _))| *key);
        let (mut ids, mut tasks) = (vec![0; in_order.len()], Vec::new());
        for (index, ((process_key, _, tid), names)) in in_order {
            let latest = names.iter().skip(names.len().saturating_sub(MOST_NAMES));
            let mut earlier_names: Vec<_> = latest.copied().map(text).collect();
            let (process, name) = (
                process_ids[&process_key],
                earlier_names.pop().unwrap_or_default(),
            );
            let key = (process, name.clone());
            let thread = Thread {
                tid,
                process,
                name,
                earlier_names,
            };
            ids[index] = self.threads.add(key, thread);
            let pid = process_key.0;
            tasks.push((TaskId { pid, tid }, ids[index]));
        }
        self.of_sample.extend(keys.into_iter().map(|it| ids[it]));
        self.tasks.push(tasks);
    }
}
