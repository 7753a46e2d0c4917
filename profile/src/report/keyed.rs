//! A table with a row for each combination of several keys, as `perf report --sort` makes.

use std::cmp::Reverse;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::layout::SortKey;
use crate::analysis::Cost;
use crate::analysis::flat::Share;
use crate::analysis::paths::Paths;
use crate::id_of;
use crate::read::{Call, Recording, Sample, file_name};
use crate::table::{Cell, Column, Table};
use crate::text::{grouped, percent};

/// What the keys ask of a sample.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
struct Owner<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    process: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cgroup: Option<T>,
}

/// What they ask of a call.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
struct Code {
    #[serde(skip_serializing_if = "Option::is_none")]
    symbol: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    module: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
}

#[derive(Serialize)]
pub(super) struct KeyedRow {
    #[serde(flatten)]
    owner: Owner<String>,
    #[serde(flatten)]
    code: Code,
    pub self_percent: f64,
    pub total_percent: f64,
    self_samples: u64,
    total_samples: u64,
    self_weight: u64,
    total_weight: u64,
}

fn owner_of(recording: &Recording, sample: &Sample, keys: &[SortKey]) -> Owner<u32> {
    let has = |key| keys.contains(&key);
    let thread = recording.thread_of(sample);
    Owner {
        pid: has(SortKey::Process).then_some(thread.task.pid),
        tid: has(SortKey::Thread).then_some(thread.task.tid),
        process: has(SortKey::Process).then_some(thread.process_name),
        thread: (has(SortKey::Thread) || has(SortKey::ThreadName)).then_some(thread.name),
        cpu: has(SortKey::Cpu).then_some(sample.cpu),
        cgroup: recording.cgroup_of(thread).filter(|_| has(SortKey::Cgroup)),
    }
}

fn code_of(recording: &Recording, call: &Call, keys: &[SortKey]) -> Code {
    let has = |key| keys.contains(&key);
    let symbol = recording.symbol(call.symbol);
    let file = recording
        .file_of(call)
        .filter(|_| has(SortKey::Line) || has(SortKey::File));
    Code {
        symbol: has(SortKey::Symbol).then(|| recording.label(symbol).into_owned()),
        kernel: has(SortKey::Symbol).then_some(symbol.kernel),
        // Functions of one name in two modules are two functions.
        module: (has(SortKey::Module) || has(SortKey::Symbol))
            .then(|| recording.text(symbol.module).into()),
        file: file.map(|it| recording.text(it).into()),
        line: call.line.filter(|_| has(SortKey::Line)).map(|it| it.line),
    }
}

/// The costliest first.
pub(super) fn rows(recording: &Recording, event: u16, keys: &[SortKey]) -> Vec<KeyedRow> {
    let mut codes = IndexSet::new();
    let code_ids: Vec<_> = (recording.calls.iter())
        .map(|call| id_of(codes.insert_full(code_of(recording, call, keys)).0))
        .collect();
    let mut paths = Paths::new();
    let mut costs = IndexMap::<_, FxHashMap<u32, Cost>>::new();
    for sample in recording.samples_of(event) {
        let path = paths.of_steps(recording, sample.stack, |call| code_ids[call]);
        let of_owner = costs.entry(owner_of(recording, sample, keys)).or_default();
        *of_owner.entry(path).or_default() += sample.into();
    }

    let whole = Cost::of(recording.samples_of(event)).weight;
    let text = |id: Option<u32>| id.map(|it| recording.text(it).to_owned());
    let mut rows = Vec::new();
    for (owner, costs) in costs {
        let mut shares = FxHashMap::<u32, Share>::default();
        for (path, cost) in costs {
            let mut stack = paths.symbols(path);
            (stack.last().iter()).for_each(|&&leaf| shares.entry(leaf).or_default().own += cost);
            stack.sort_unstable();
            stack.dedup();
            (stack.into_iter()).for_each(|code| shares.entry(code).or_default().total += cost);
        }
        rows.extend(
            shares
                .into_iter()
                .map(|(code, Share { own, total })| KeyedRow {
                    owner: Owner {
                        pid: owner.pid,
                        tid: owner.tid,
                        process: text(owner.process),
                        thread: text(owner.thread),
                        cpu: owner.cpu,
                        cgroup: text(owner.cgroup),
                    },
                    code: codes[code as usize].clone(),
                    self_percent: percent(own.weight, whole),
                    total_percent: percent(total.weight, whole),
                    self_samples: own.samples,
                    total_samples: total.samples,
                    self_weight: own.weight,
                    total_weight: total.weight,
                }),
        );
    }
    let cost = |row: &KeyedRow| Reverse((row.self_weight, row.total_weight));
    rows.sort_by(|a, b| (cost(a), &a.owner, &a.code).cmp(&(cost(b), &b.owner, &b.code)));
    rows
}

fn column(key: SortKey) -> (&'static str, Column) {
    let text = |weight| Column::Text { weight };
    match key {
        SortKey::ThreadName => ("Command", text(1)),
        SortKey::Thread => ("Tid:Command", text(1)),
        SortKey::Process => ("Pid:Process", text(1)),
        SortKey::Cpu => ("vCPU", Column::Number),
        SortKey::Cgroup => ("Cgroup", text(3)),
        SortKey::Module => ("Module", text(1)),
        SortKey::Symbol => ("Symbol", text(3)),
        SortKey::Line => ("Line", text(2)),
        SortKey::File => ("File", text(2)),
    }
}

fn cell(KeyedRow { owner, code, .. }: &KeyedRow, key: SortKey) -> Cell {
    fn known(value: Option<impl ToString>) -> String {
        value.map_or_else(|| "?".to_owned(), |it| it.to_string())
    }
    let file = code.file.as_deref().map(file_name);
    Cell::plain(match key {
        SortKey::ThreadName => known(owner.thread.as_ref()),
        SortKey::Thread => format!("{}:{}", known(owner.tid), known(owner.thread.as_ref())),
        SortKey::Process => format!("{}:{}", known(owner.pid), known(owner.process.as_ref())),
        SortKey::Cgroup => known(owner.cgroup.as_ref()),
        SortKey::Cpu => known(owner.cpu),
        SortKey::Module => known(code.module.as_deref().map(file_name)),
        SortKey::Symbol => {
            return Cell::function(&known(code.symbol.as_ref()), code.kernel == Some(true));
        }
        SortKey::Line => known(file.map(|file| format!("{file}:{}", known(code.line)))),
        SortKey::File => known(file),
    })
}

pub(super) fn table(rows: &[KeyedRow], keys: &[SortKey]) -> Table {
    let numbers = ["Self", "Total", "Samples"].map(|title| (title, Column::Number));
    let columns = numbers.into_iter().chain(keys.iter().copied().map(column));
    let mut table = Table::new(&columns.collect::<Vec<_>>());
    for row in rows {
        let numbers = [
            Cell::share(row.self_percent),
            Cell::plain(format!("{:.2}%", row.total_percent)),
            Cell::plain(grouped(row.self_samples)),
        ];
        let names = keys.iter().map(|&key| cell(row, key));
        table.push(numbers.into_iter().chain(names).collect());
    }
    table
}
