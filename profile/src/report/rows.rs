//! A report's rows, and the flat groupings that make them.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::analysis::Cost;
use crate::analysis::callers::NamedCallers;
use crate::analysis::flat::{Share, shares};
use crate::format::record::Line;
use crate::read::{Recording, Sample};
use crate::text::percent;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Symbol,
    Module,
    Process,
    Thread,
    Cpu,
    Line,
}

/// What a row is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Subject {
    Function {
        /// Module and offset where the name is unknown.
        symbol: String,
        module: String,
        kernel: bool,
        /// It was only ever seen inlined into others.
        inlined: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        file: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        line: Option<u32>,
    },
    Module {
        module: String,
    },
    Process {
        pid: u32,
        process: String,
    },
    Thread {
        pid: u32,
        tid: u32,
        process: String,
        thread: String,
    },
    Cpu {
        cpu: u16,
    },
}

impl Subject {
    pub(super) fn function(recording: &Recording, symbol: u32, line: Option<Line>) -> Self {
        let symbol = recording.symbol(symbol);
        Self::Function {
            symbol: recording.label(symbol).into_owned(),
            module: recording.text(symbol.module).to_owned(),
            kernel: symbol.kernel,
            inlined: symbol.only_inlined,
            file: line.map(|line| recording.text(line.file).to_owned()),
            line: line.map(|line| line.line),
        }
    }

    /// As people are shown it.
    pub(crate) fn with_caller(mut self, callers: &NamedCallers) -> Self {
        if let Self::Function { symbol, module, .. } = &mut self {
            *symbol = callers.label(module, symbol.as_str().into()).into_owned();
        }
        self
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub subject: Subject,
    /// In a tree, how many rows it is beneath. Rows come in depth-first order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depth: Option<usize>,
    pub self_percent: f64,
    pub total_percent: f64,
    pub self_samples: u64,
    pub total_samples: u64,
    pub self_weight: u64,
    pub total_weight: u64,
    /// For a process, thread or vCPU: the share of its own weight that is in kernel mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_percent: Option<f64>,
}

impl Row {
    pub(super) fn new(subject: Subject, share: Share, whole: u64) -> Self {
        Self {
            subject,
            depth: None,
            self_percent: percent(share.own.weight, whole),
            total_percent: percent(share.total.weight, whole),
            self_samples: share.own.samples,
            total_samples: share.total.samples,
            self_weight: share.own.weight,
            total_weight: share.total.weight,
            kernel_percent: None,
        }
    }
}

/// The costliest first.
pub(crate) fn flat(recording: &Recording, event: u16, grouping: Grouping) -> Vec<Row> {
    let samples = recording.samples_of(event);
    let whole = Cost::of(samples.clone()).weight;
    let text = |id| recording.text(id).to_owned();
    let mut rows: Vec<Row> = match grouping {
        Grouping::Symbol | Grouping::Line => {
            let by_line = grouping == Grouping::Line;
            shares(recording, samples, |call| {
                (call.symbol, call.line.filter(|_| by_line))
            })
            .into_iter()
            .map(|((symbol, line), share)| {
                Row::new(Subject::function(recording, symbol, line), share, whole)
            })
            .collect()
        }
        Grouping::Module => shares(recording, samples, |call| {
            recording.symbol(call.symbol).module
        })
        .into_iter()
        .map(|(module, share)| {
            Row::new(
                Subject::Module {
                    module: text(module),
                },
                share,
                whole,
            )
        })
        .collect(),
        Grouping::Process => {
            let process = |sample: &Sample| {
                let thread = recording.thread_of(sample);
                (
                    thread.task.pid,
                    thread.process_start_ns,
                    thread.process_name,
                )
            };
            by_sample(samples, whole, process, |(pid, _, name)| Subject::Process {
                pid,
                process: text(name),
            })
        }
        Grouping::Thread => by_sample(
            samples,
            whole,
            |sample| sample.thread,
            |id| {
                let thread = &recording.threads[id as usize];
                let (process, name) = (text(thread.process_name), text(thread.name));
                Subject::Thread {
                    pid: thread.task.pid,
                    tid: thread.task.tid,
                    process,
                    thread: name,
                }
            },
        ),
        Grouping::Cpu => by_sample(
            samples,
            whole,
            |sample| sample.cpu,
            |cpu| Subject::Cpu { cpu },
        ),
    };
    let cost = |row: &Row| Reverse((row.self_weight, row.total_weight));
    rows.sort_by(|a, b| (cost(a), &a.subject).cmp(&(cost(b), &b.subject)));
    rows
}

fn by_sample<'a, K: Hash + Eq>(
    samples: impl Iterator<Item = &'a Sample>,
    whole: u64,
    key: impl Fn(&Sample) -> K,
    subject: impl Fn(K) -> Subject,
) -> Vec<Row> {
    let mut groups = FxHashMap::<K, (Cost, u64)>::default();
    for sample in samples {
        let (cost, in_kernel) = groups.entry(key(sample)).or_default();
        *cost += sample.into();
        if sample.mode == crate::Mode::Kernel {
            *in_kernel += sample.weight;
        }
    }
    let row = |(key, (cost, in_kernel)): (K, (Cost, u64))| Row {
        kernel_percent: Some(percent(in_kernel, cost.weight)),
        ..Row::new(
            subject(key),
            Share {
                own: cost,
                total: cost,
            },
            whole,
        )
    };
    groups.into_iter().map(row).collect()
}
