//! Folded stacks: `thread;outermost;...;leaf COUNT`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::iter::once;

use crate::analysis::Cost;
use crate::analysis::paths::{Paths, WOKEN_BY};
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
    let costs = (recording.samples_of(event)).map(|it| (it, Cost::from(it)));
    let costs = paths.sums(recording, costs);
    let names: Vec<_> = recording
        .symbols
        .iter()
        .map(|symbol| folded_name(&recording.label(symbol), symbol.kernel))
        .collect();
    let mut lines = BTreeMap::<_, Cost>::new();
    let parts = |(thread, path): (u32, u32)| {
        let symbols = paths.symbols(path).into_iter();
        let thread = folded_name(recording.text(thread), false);
        once(Cow::from(thread)).chain(symbols.map(|it| Cow::from(&names[it as usize])))
    };
    for (key, cost) in costs {
        let mut line: Vec<_> = parts((key.thread, key.path)).collect();
        if let Some(waker) = key.waker {
            line.push(WOKEN_BY.into());
            line.extend(parts(waker).rev());
        }
        *lines.entry(line.join(";")).or_default() += cost;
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
