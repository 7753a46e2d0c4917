//! Ends a report that has much unnamed code with what would name it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::read::{Kind, Recording, SymbolName};
use crate::table::{Paint, Style};
use crate::text::{counted, hex, percent};

const TOLERATED_PERCENT: f64 = 5.0;
const MOST_MODULES: usize = 8;
/// A module with less is not worth installing anything for.
const LEAST_PERCENT: f64 = 0.5;

/// By how a process's name begins.
const RUNTIMES: [(&str, &str); 5] = [
    ("dotnet", "DOTNET_PerfMapEnabled=1"),
    ("wasmtime", "wasmtime's --profile=jitdump"),
    ("node", "node's --perf-prof"),
    ("julia", "ENABLE_JITPROFILING=1"),
    ("beam", "ERL_FLAGS='+JPperf true'"),
];
/// .NET's programs have names of their own, but all keep their code here.
const DOTNET_CODE: &str = "/memfd:doublemapper";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Unnamed<'a> {
    File { path: &'a str, build_id: &'a [u8] },
    Generated { process: &'a str, runtime: &'a str },
}

impl Unnamed<'_> {
    fn advice(&self, debug_package: impl Fn(&str) -> Option<String>) -> String {
        match *self {
            Self::Generated { process, runtime } => {
                let known = RUNTIMES.iter().find(|(name, _)| runtime.starts_with(name));
                let means = known.map_or("its option for a perf map or a jitdump", |it| it.1);
                format!("code that {process} generated: record again with {means}")
            }
            Self::File { path, .. } if path == "[unknown]" => {
                format!("{path}: these addresses were in no code that the guest's kernel lists")
            }
            Self::File { path, build_id: [] } => {
                format!("{path}: it has no build id, so record a copy that is not stripped")
            }
            Self::File { path, build_id } => match debug_package(path) {
                Some(package) => format!("{path}: install {package}, or set DEBUGINFOD_URLS"),
                None => format!(
                    "{path}: put an unstripped copy or the debug file of build {} under --symfs DIR, or set DEBUGINFOD_URLS",
                    hex(build_id)
                ),
            },
        }
    }
}

/// The shares of `event`'s weight whose leaf has no name, the largest first.
fn shares(recording: &Recording, event: u16) -> Vec<(Unnamed<'_>, f64)> {
    let (mut weights, mut whole) = (BTreeMap::<_, u64>::new(), 0);
    for sample in recording.samples_of(event) {
        whole += sample.weight;
        let Some(leaf) = recording.frames_of(sample.stack).next() else {
            continue;
        };
        let symbol = recording.symbol(recording.calls_at(leaf)[0].symbol);
        let path = recording.text(symbol.module);
        let unnamed = match (symbol.name, symbol.kind) {
            (SymbolName::Known(_), _) => continue,
            (_, Kind::Generated) => {
                let process = recording.text(recording.thread_of(sample).process_name);
                let is_dotnet = path == DOTNET_CODE || path.ends_with(".dll");
                let runtime = if is_dotnet { "dotnet" } else { process };
                Unnamed::Generated { process, runtime }
            }
            _ => {
                let function = recording.functions[recording.location_of(leaf).function as usize];
                let build_id = &recording.modules[function.module as usize].build_id;
                Unnamed::File { path, build_id }
            }
        };
        *weights.entry(unnamed).or_default() += sample.weight;
    }
    let mut weights = Vec::from_iter(weights);
    weights.sort_by_key(|(_, weight)| Reverse(*weight));
    (weights
        .into_iter()
        .map(|(it, weight)| (it, percent(weight, whole))))
    .collect()
}

pub(super) fn write_unnamed(
    recording: &Recording,
    out: &mut impl Write,
    style: Style,
    debug_package: impl Fn(&str) -> Option<String>,
) -> io::Result<()> {
    let sum = |shares: &[(Unnamed<'_>, f64)]| shares.iter().map(|it| it.1).sum::<f64>();
    let of_events = recording
        .sampled_events()
        .into_iter()
        .map(|event| shares(recording, event));
    let worst = of_events.max_by(|one, other| sum(one).total_cmp(&sum(other)));
    let Some(shares) = worst.filter(|it| sum(it) > TOLERATED_PERCENT) else {
        return Ok(());
    };
    writeln!(out)?;
    let heading = format!(
        "{:.1}% of the profile is in code with no name:",
        sum(&shares)
    );
    style.line(out, Paint::Bold, &heading)?;
    let notable = shares.partition_point(|it| it.1 >= LEAST_PERCENT);
    let (shown, rest) = shares.split_at(notable.clamp(1, MOST_MODULES));
    for (unnamed, share) in shown {
        let line = format!("{share:.1}% in {}", unnamed.advice(&debug_package));
        style.line(out, Paint::Plain, &line)?;
    }
    if !rest.is_empty() {
        let line = format!(
            "{:.1}% in {}",
            sum(rest),
            counted(rest.len() as u64, "other module")
        );
        style.line(out, Paint::Plain, &line)?;
    }
    if (shown.iter()).any(|it| {
        matches!(
            it.0,
            Unnamed::File {
                build_id: [_, ..],
                ..
            }
        )
    }) {
        let next = "A file's names need no new run: `vmprof symbolize IN OUT` adds them to this recording.";
        style.line(out, Paint::Dim, next)?;
    }
    Ok(())
}
