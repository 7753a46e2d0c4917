//! Folded stacks: `thread;outermost;...;leaf COUNT`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::analysis::Cost;
use crate::analysis::paths::Paths;
use crate::read::Recording;
use crate::text::printable;

const KERNEL_SUFFIX: &str = "_[k]";

/// The format has no quoting, so what its readers would take for syntax is replaced: a
/// semicolon, a comment's `#`, and the space before a final number, which looks like a count.
pub(super) fn folded_name(name: &str, kernel: bool) -> String {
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

/// The cost of each distinct line.
fn fold(recording: &Recording, event: u16) -> BTreeMap<String, Cost> {
    let mut paths = Paths::new();
    let costs = (recording.samples_of(event))
        .map(|it| (recording.thread_of(it).name, it.stack, Cost::from(it)));
    let costs = paths.sums(recording, costs);
    let names: Vec<_> = recording
        .symbols
        .iter()
        .map(|symbol| folded_name(&recording.label(symbol), symbol.kernel))
        .collect();
    let mut lines = BTreeMap::<_, Cost>::new();
    for ((thread, path), cost) in costs {
        let thread = folded_name(recording.text(thread), false);
        let symbols = paths
            .symbols(path)
            .into_iter()
            .map(|symbol| names[symbol as usize].as_str());
        let line = std::iter::once(thread.as_str())
            .chain(symbols)
            .collect::<Vec<_>>()
            .join(";");
        *lines.entry(line).or_default() += cost;
    }
    lines
}

pub(super) fn counts_microseconds(recording: &Recording, event: u16) -> bool {
    recording.header.wall && recording.event(event).unit == crate::Unit::Nanoseconds
}

/// A count is samples, or microseconds where sleeping threads were sampled at another rate.
pub(super) fn write(recording: &Recording, event: u16, out: &mut impl Write) -> io::Result<()> {
    let in_microseconds = counts_microseconds(recording, event);
    // Rounding the running sum keeps the total right.
    let mut sum_ns = 0;
    for (line, cost) in fold(recording, event) {
        let before = (sum_ns + 500) / 1000;
        sum_ns += cost.weight;
        let count = match in_microseconds {
            true => (sum_ns + 500) / 1000 - before,
            false => cost.samples,
        };
        writeln!(out, "{line} {count}")?;
    }
    Ok(())
}
