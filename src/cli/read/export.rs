//! `vmprof export` and `vmprof filter`.

use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::Result;
use profile::text::{counted, printable};
use profile::{Format, OpenError};

use super::input::{Choice, Input, default_frames, open};
use super::output::{self, warn};
use super::selectors::SelectorArgs;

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

#[derive(clap::Args, Debug)]
pub struct FilterArgs {
    /// The recording to read
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The recording to write
    #[arg(value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    selectors: SelectorArgs,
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

pub fn filter(args: FilterArgs) -> Result<()> {
    let path = Some(args.output.as_path());
    output::protect(&[&args.input], path)?;
    output::refuse_binary_on_terminal(path)?;
    let choice = Choice {
        frames: None,
        no_inline: false,
        selectors: args.selectors.into(),
    };

    // The bytes are kept as they are read, so that what is no recording is refused at once.
    let mut input = Kept {
        input: open(&args.input)?,
        bytes: Vec::new(),
    };
    let kept = choice.read(&mut input, &args.input)?.sample_count();
    output::to(path, |out| {
        profile::filter(&input.bytes, &choice.selectors, out).map_err(|error| match error {
            OpenError::Io(error) => error,
            other => io::Error::other(other),
        })
    })?;
    crate::messages::say(&format!(
        "wrote {} to {}",
        counted(kept, "sample"),
        args.output.display()
    ));
    Ok(())
}

struct Kept<R> {
    input: R,
    bytes: Vec<u8>,
}

impl<R: Read> Read for Kept<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(into)?;
        self.bytes.extend_from_slice(&into[..length]);
        Ok(length)
    }
}
