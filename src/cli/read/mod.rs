//! The subcommands that read recordings.

mod annotate;
mod compare;
mod copy;
mod export;
mod input;
mod limits;
mod output;
mod pager;
mod pair;
mod report;
mod selectors;
mod server;
mod source;
mod view;

use std::process::ExitCode;

use anyhow::Result;

pub use self::copy::ask_servers;
pub use self::view::{ServeArgs, Viewer};

#[derive(clap::Subcommand, Debug)]
pub enum Command {
    /// Show where the time went, as a table or a call tree
    #[command(after_help = "Examples:
  vmprof report
  vmprof report --by thread -P nginx
  vmprof report before.data --sort comm,dso --children --limit 20
  vmprof report --callers memcpy --time 1.5s..3s")]
    Report(report::ReportArgs),
    /// Explore a recording in a web browser
    #[command(after_help = "Examples:
  vmprof view
  vmprof view --baseline before.data after.data
  vmprof view --no-open --port 8080")]
    View(view::ViewArgs),
    /// Show what a recording is of, and account for its samples
    #[command(after_help = "Example:\n  vmprof info -i before.data --json")]
    Info(report::InfoArgs),
    /// Write a recording as a flame graph, a web page, or for another tool
    #[command(after_help = "Examples:
  vmprof export -o profile.html
  vmprof export --format pprof -P postgres -o postgres.pb.gz")]
    Export(export::ExportArgs),
    /// Print each sample and its stack, as `perf script` does
    #[command(after_help = "Example:\n  vmprof script -P nginx")]
    Script(export::ScriptArgs),
    /// Copy a recording with only the selected samples
    #[command(
        after_help = "Example:\n  vmprof filter -P nginx -T ksoftirqd --any vmprof.data server.data"
    )]
    Filter(copy::FilterArgs),
    /// Copy a recording with the names and lines that can be found now, by build id
    #[command(after_help = "Examples:
  vmprof symbolize --symfs build/ vmprof.data named.data
  DEBUGINFOD_URLS=https://debuginfod.example.org vmprof symbolize vmprof.data named.data")]
    Symbolize(copy::CopyArgs),
    /// Show a function's instructions, or a script's lines, with the share of each
    #[command(after_help = "Example:\n  vmprof annotate copy_page_range")]
    Annotate(annotate::AnnotateArgs),
    /// Show which functions changed between two recordings
    #[command(after_help = "Example:\n  vmprof diff --format markdown before.data after.data")]
    Diff(compare::DiffArgs),
    /// Fail with status 3 if a recording costs more than its baseline allows
    #[command(after_help = "Examples:
  vmprof check --baseline main.data --max-regression 1 --budget parse=20 pr.data
  vmprof check --baseline main.data --by region --max-regression 1 --format markdown pr.data
  vmprof check --baseline main-seeds/ --limits vmprof.toml pr-seeds/")]
    Check(compare::CheckArgs),
}

pub fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Report(args) => report::report(args)?,
        Command::View(args) => view::view(args)?,
        Command::Script(args) => export::script(args)?,
        Command::Info(args) => report::info(args)?,
        Command::Export(args) => export::export(args)?,
        Command::Annotate(args) => annotate::annotate(args)?,
        Command::Diff(args) => compare::diff(args)?,
        Command::Check(args) => return compare::check(args),
        Command::Filter(args) => copy::filter(args)?,
        Command::Symbolize(args) => copy::symbolize(args)?,
    }
    Ok(ExitCode::SUCCESS)
}
