//! `vmprof export` and `vmprof script`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use profile::text::printable;
use profile::{Format, Frames, Page, Recording};

use super::input::{Input, default_frames};
use super::output::{self, warn};
use super::pager::PagerArgs;
use super::source::SourceArgs;
use crate::cli::usage::usage_error;
use crate::messages::say;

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
    /// What to write [default: by the extension of -o]
    #[arg(short, long, ignore_case = true)]
    format: Option<FormatName>,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    input: Input,
}

#[derive(clap::Args, Debug)]
pub struct ScriptArgs {
    /// Accepted for perf's sake, since the pid is always printed
    #[arg(short = 'F', long = "fields", hide = true, value_parser = pid_field)]
    _fields: Option<String>,
    #[command(flatten)]
    pager: PagerArgs,
    #[command(flatten)]
    input: Input,
}

fn pid_field(fields: &str) -> Result<String, &'static str> {
    match fields {
        "+pid" => Ok(fields.into()),
        _ => Err(
            "the fields are those of `perf script -F +pid`; to choose others, use `vmprof export --format jsonl`",
        ),
    }
}

fn format_of(path: Option<&Path>) -> Result<FormatName> {
    let is_of_pprof = || {
        ["pb", "pprof"].contains(&&*output::extension(
            path.and_then(Path::file_stem).map(Path::new),
        ))
    };
    Ok(match output::extension(path).as_str() {
        "svg" => FormatName::Svg,
        "html" | "htm" => FormatName::Html,
        "folded" | "collapsed" => FormatName::Folded,
        "jsonl" => FormatName::Jsonl,
        "json" => FormatName::Firefox,
        "perf" => FormatName::PerfScript,
        "pprof" => FormatName::Pprof,
        "gz" if is_of_pprof() => FormatName::Pprof,
        _ => {
            return Err(usage_error(
                "say what to write with --format, or give -o a name that ends in .html, .svg, .folded, .pb.gz, .json (Firefox), .perf or .jsonl",
            ));
        }
    })
}

pub fn export(args: ExportArgs) -> Result<()> {
    let path = args.output.as_deref();
    let format = match args.format.map_or_else(|| format_of(path), Ok)? {
        FormatName::Jsonl => Format::Jsonl,
        FormatName::Timeline => Format::Timeline,
        FormatName::Folded => Format::Folded,
        FormatName::Svg => Format::Svg,
        FormatName::Html => Format::Html,
        FormatName::Pprof => Format::Pprof,
        FormatName::Firefox => Format::Firefox,
        FormatName::PerfScript => Format::PerfScript,
    };
    output::protect(&[&args.input.path()], path)?;
    if format == Format::Pprof {
        output::refuse_binary_on_terminal(path)?;
    }
    if format == Format::Html {
        let (input, choice) = args.input.resolve()?;
        let page = Page::new(
            &choice.load(&input)?,
            choice.frames.unwrap_or(Frames::Mixed),
        );
        return output::to(path, |out| args.sources.embed(page, &choice).write(out));
    }
    let recording = load_for(format, args.input)?;
    output::to(path, |out| format.write(&recording, out))
}

pub fn script(args: ScriptArgs) -> Result<()> {
    let recording = load_for(Format::PerfScript, args.input)?;
    args.pager
        .show(|out| Format::PerfScript.write(&recording, out))
}

/// Says what `format` has no room to.
fn load_for(format: Format, input: Input) -> Result<Recording> {
    let recording = input.load(default_frames(format == Format::Jsonl), None)?;
    if let Some(event) = format.only_event(&recording) {
        warn(format_args!(
            "this format holds one event, so it shows {}; -e chooses another",
            printable(event)
        ));
    }
    let notes = format.unstated_notes(&recording);
    notes.explanations().iter().for_each(|line| say(line));
    notes.warnings().iter().for_each(warn);
    Ok(recording)
}
