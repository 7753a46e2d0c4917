//! `vmprof report` and `vmprof info`.

use anyhow::Result;
use profile::{Frames, Grouping, Info, RegionReport, Report, View};

use super::input::{Choice, Input, default_frames};
use super::output::{terminal_style, to_stdout};
use super::selectors::percentage;
use crate::cli::names::debug_package;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum By {
    #[value(alias = "function")]
    Symbol,
    #[value(alias = "dso")]
    Module,
    Process,
    Thread,
    Cpu,
    Line,
    /// Each region's cost, in all and in one iteration
    Region,
}

#[derive(clap::Args, Debug)]
pub struct ReportArgs {
    /// What each row is [default: symbol]
    #[arg(long, ignore_case = true, group = "view")]
    by: Option<By>,
    /// Show who calls this function
    #[arg(long, value_name = "SYMBOL", group = "view")]
    callers: Option<String>,
    /// Show what this function calls
    #[arg(long, value_name = "SYMBOL", group = "view")]
    callees: Option<String>,
    /// Show the whole call tree
    #[arg(long, group = "view")]
    tree: bool,
    /// Leave out rows with a smaller total share [default: 0.5 in a tree, else 0]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    min_percent: Option<f64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

#[derive(clap::Args, Debug)]
pub struct InfoArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

pub fn report(args: ReportArgs) -> Result<()> {
    let view = match (args.callers, args.callees) {
        (Some(symbol), _) => View::Callers(symbol),
        (_, Some(symbol)) => View::Callees(symbol),
        _ if args.tree => View::Tree,
        _ => View::Flat(match args.by.unwrap_or(By::Symbol) {
            By::Symbol => Grouping::Symbol,
            By::Module => Grouping::Module,
            By::Process => Grouping::Process,
            By::Thread => Grouping::Thread,
            By::Cpu => Grouping::Cpu,
            By::Line => Grouping::Line,
            By::Region => return report_regions(args.input, args.json),
        }),
    };
    let min_percent = args
        .min_percent
        .unwrap_or(if matches!(view, View::Flat(_)) {
            0.0
        } else {
            0.5
        });
    let focus = match &view {
        View::Callers(name) | View::Callees(name) => Some(name.as_str()),
        View::Flat(_) | View::Tree => None,
    };
    let recording = args.input.load(default_frames(args.json), focus)?;
    let report = Report::new(&recording, view, min_percent)?;
    to_stdout(|out| {
        if args.json {
            report.write_json(out)
        } else {
            report.write_text_with_packages(out, terminal_style(), debug_package)
        }
    })
}

fn report_regions(input: Input, json: bool) -> Result<()> {
    let choice = Choice::try_from(input.choice)?;
    let recording = choice.load(&input.input)?;
    let report = RegionReport::new(&recording, choice.regions());
    to_stdout(|out| match json {
        true => report.write_json(out),
        false => report.write_text(out, terminal_style()),
    })
}

pub fn info(args: InfoArgs) -> Result<()> {
    // Its text shows no frames, and must have the digest that its JSON has.
    let mut choice = Choice::try_from(args.input.choice)?;
    // Nor may that depend on what a server has today.
    choice.names.asks_for = None;
    let mut recording = choice.load(&args.input.input)?;
    recording.keep_frames(choice.frames.unwrap_or(Frames::All));
    let info = Info::new(&recording);
    to_stdout(|out| {
        if args.json {
            info.write_json(out)
        } else {
            info.write_text(out)
        }
    })
}
