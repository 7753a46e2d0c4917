//! Folded stacks: `thread;outermost;...;leaf COUNT`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::analysis::Cost;
use crate::analysis::paths::Paths;
use crate::read::{Recording, Sample, Symbol};
use crate::text::printable;

const KERNEL_SUFFIX: &str = "_[k]";

/// The format has no quoting, so what its readers would take for syntax is replaced: a
/// semicolon, a comment's `#`, and the space before a final number, which looks like a count.
pub(crate) fn folded_name(name: &str, kernel: bool) -> String {
    let mut name = printable(name).trim().replace(';', ":");
    if name.is_empty() || name.starts_with('#') {
        name.insert(0, '_');
    }
    if let Some((head, last)) = name.rsplit_once(' ')
        && last.chars().all(|c| c.is_ascii_digit() || c == '.')
    {
        name = format!("{head}_{last}");
    }
    if kernel { name + KERNEL_SUFFIX } else { name }
}

/// The cost of each distinct line. `name` names a symbol; threads come first if `by_thread`.
pub(crate) fn fold<'a>(
    recording: &Recording,
    samples: impl Iterator<Item = &'a Sample>,
    by_thread: bool,
    name: impl Fn(&Symbol) -> String,
) -> BTreeMap<String, Cost> {
    let mut paths = Paths::new();
    let mut costs = FxHashMap::<_, Cost>::default();
    for sample in samples {
        let thread = by_thread.then(|| recording.thread_of(sample).name);
        *costs
            .entry((thread, paths.of(recording, sample.stack)))
            .or_default() += sample.into();
    }
    let names: Vec<_> = recording
        .symbols
        .iter()
        .map(|symbol| folded_name(&name(symbol), symbol.kernel))
        .collect();
    let mut lines = BTreeMap::<_, Cost>::new();
    for ((thread, path), cost) in costs {
        let thread = thread.map(|name| folded_name(recording.text(name), false));
        let symbols = paths
            .symbols(path)
            .into_iter()
            .map(|symbol| names[symbol as usize].as_str());
        let line = thread
            .as_deref()
            .into_iter()
            .chain(symbols)
            .collect::<Vec<_>>()
            .join(";");
        *lines.entry(line).or_default() += cost;
    }
    lines
}

/// Each line with its count: samples, or microseconds where sleeping threads were sampled at
/// another rate.
pub(super) fn lines(
    recording: &Recording,
    event: u16,
    name: impl Fn(&Symbol) -> String,
) -> impl Iterator<Item = (String, u64)> {
    let in_microseconds = counts_microseconds(recording, event);
    let lines = fold(recording, recording.samples_of(event), true, name);
    // Rounding the running sum keeps the total right.
    let mut sum_ns = 0;
    lines.into_iter().map(move |(line, cost)| {
        let before = (sum_ns + 500) / 1000;
        sum_ns += cost.weight;
        (
            line,
            if in_microseconds {
                (sum_ns + 500) / 1000 - before
            } else {
                cost.samples
            },
        )
    })
}

pub(super) fn counts_microseconds(recording: &Recording, event: u16) -> bool {
    recording.header.wall && recording.event(event).unit == crate::Unit::Nanoseconds
}

pub(super) fn write(recording: &Recording, event: u16, out: &mut impl Write) -> io::Result<()> {
    let name = |symbol: &Symbol| recording.label(symbol).into_owned();
    lines(recording, event, name).try_for_each(|(line, count)| writeln!(out, "{line} {count}"))
}
