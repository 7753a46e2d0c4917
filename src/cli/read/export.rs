//! `vmprof export`.

use std::path::PathBuf;

use anyhow::Result;
use profile::Format;
use profile::text::printable;

use super::input::{Input, default_frames};
use super::output::{self, warn};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum FormatName {
    /// One JSON object for each sample
    Jsonl,
    /// One JSON object for each fork, exec, rename, exit, mark and context switch
    Timeline,
    /// Folded stacks, for flame graph tools
    #[value(alias = "collapsed")]
    Folded,
    /// A flame graph
    Svg,
    /// A self-contained web page: flame graph, timeline and filters
    Html,
    /// For `go tool pprof`, Pyroscope and Parca
    Pprof,
    /// For profiler.firefox.com
    Firefox,
    /// What `perf script` prints
    PerfScript,
}

#[derive(clap::Args, Debug)]
pub struct ExportArgs {
    /// What to write
    #[arg(short, long, ignore_case = true)]
    format: FormatName,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
}

pub fn export(args: ExportArgs) -> Result<()> {
    let format = match args.format {
        FormatName::Jsonl => Format::Jsonl,
        FormatName::Timeline => Format::Timeline,
        FormatName::Folded => Format::Folded,
        FormatName::Svg => Format::Svg,
        FormatName::Html => Format::Html,
        FormatName::Pprof => Format::Pprof,
        FormatName::Firefox => Format::Firefox,
        FormatName::PerfScript => Format::PerfScript,
    };
    let path = args.output.as_deref();
    output::protect(&[&args.input.input], path)?;
    if format == Format::Pprof {
        output::refuse_binary_on_terminal(path)?;
    }
    let recording = args
        .input
        .load(default_frames(format == Format::Jsonl), None)?;
    if let Some(event) = format.only_event(&recording) {
        warn(format_args!(
            "this format holds one event, so it shows {}; -e chooses another",
            printable(event)
        ));
    }
    let notes = format.unstated_notes(&recording);
    notes
        .explanations()
        .iter()
        .for_each(|line| crate::messages::say(line));
    notes.warnings().iter().for_each(warn);
    output::to(path, |out| format.write(&recording, out))
}
