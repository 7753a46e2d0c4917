//! The text that `perf script -F +pid` prints.

use std::io::{self, Write};

use super::folded::folded_name;
use crate::read::Recording;
use crate::text::printable;

/// Readers find the pid as the first word that starts with a digit, so no word of a name may.
fn thread_name(name: &str) -> String {
    let mut out = String::new();
    for (index, word) in folded_name(name, false).split(' ').enumerate() {
        if index > 0 {
            out.push(
                if word.starts_with(|c: char| c.is_ascii_digit() || c == '/') {
                    '_'
                } else {
                    ' '
                },
            );
        }
        out.push_str(word);
    }
    out
}

/// Readers take the module to be the last word.
fn one_word(text: &str) -> String {
    printable(text).replace(char::is_whitespace, "_")
}

pub(super) fn write(recording: &Recording, out: &mut impl Write) -> io::Result<()> {
    let threads: Vec<_> = recording
        .threads
        .iter()
        .map(|thread| thread_name(recording.text(thread.name)))
        .collect();
    let events: Vec<_> = recording
        .header
        .events
        .iter()
        .map(|event| one_word(&event.name))
        .collect();
    let symbols: Vec<_> = (recording.symbols.iter())
        .map(|symbol| {
            let module = match recording.text(symbol.module) {
                "[kernel]" => "[kernel.kallsyms]",
                module => module,
            };
            (
                folded_name(&recording.label(symbol), false),
                one_word(module),
            )
        })
        .collect();

    for sample in &recording.samples {
        let (name, task) = (
            &threads[sample.thread as usize],
            recording.thread_of(sample).task,
        );
        let (seconds, microseconds) = (
            sample.time_ns / 1_000_000_000,
            sample.time_ns / 1000 % 1_000_000,
        );
        write!(
            out,
            "{name} {:>5}/{:<5} [{:03}] ",
            task.pid, task.tid, sample.cpu
        )?;
        writeln!(
            out,
            "{seconds:>5}.{microseconds:06}: {:>10} {}: ",
            sample.weight,
            events[usize::from(sample.event)]
        )?;
        for (address, frame) in recording.addressed_frames_of(sample.stack) {
            let displacement = recording
                .location_of(frame)
                .displacement
                .wrapping_add(frame.is_return_address.into());
            for (depth, call) in recording.calls_at(frame).iter().enumerate().rev() {
                let (name, module) = &symbols[call.symbol as usize];
                let module = if depth > 0 && !frame.kernel {
                    "inlined"
                } else {
                    module
                };
                writeln!(out, "\t{address:>16x} {name}+{displacement:#x} ({module})")?;
            }
        }
        // Readers drop a sample that has no frame.
        if recording.frames_of(sample.stack).next().is_none() {
            writeln!(out, "\t{:>16x} [unknown] ([unknown])", 0)?;
        }
        writeln!(out)?;
    }
    Ok(())
}
