//! `vmprof report` and `vmprof info`.

use anyhow::{Result, ensure};
use profile::{
    Cause, CauseReport, Frames, Grouping, Info, Layout, RegionReport, Report, SortKey, View,
};

use super::input::{Input, default_frames};
use super::output::{terminal_style, to_stdout};
use super::pager::PagerArgs;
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
    /// The container or service of each process
    #[value(alias = "container")]
    Cgroup,
    Cpu,
    Line,
    /// Each region's cost, in all and in one iteration
    Region,
    /// The CPU and waiting time of each system call, and its callers
    Syscall,
    /// What threads wait for, and where; it needs `record --wall`
    Wait,
    /// What ends their waits; it needs `record --wall --wakeups`
    Waker,
    /// The memory that page faults are in; it needs `record -e page-faults`
    Mapping,
}

/// Of one sort beneath a row of text, unless --min-percent chooses them.
const MOST_BRANCHES: usize = 3;

/// perf's names come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Sort {
    /// The thread's name
    Comm,
    /// The thread, as in perf
    #[value(alias = "tid", alias = "thread")]
    Pid,
    /// The process
    #[value(alias = "process")]
    Tgid,
    Cgroup,
    Cpu,
    #[value(alias = "module")]
    Dso,
    #[value(alias = "sym", alias = "function")]
    Symbol,
    #[value(alias = "line")]
    Srcline,
    Srcfile,
    /// No column: order by self cost
    #[value(name = "self", alias = "overhead", alias = "period", alias = "sample")]
    Own,
    /// No column: order by total cost
    #[value(alias = "overhead_children", alias = "children")]
    Total,
}

impl Sort {
    fn key(self) -> Option<SortKey> {
        Some(match self {
            Self::Comm => SortKey::ThreadName,
            Self::Pid => SortKey::Thread,
            Self::Tgid => SortKey::Process,
            Self::Cgroup => SortKey::Cgroup,
            Self::Cpu => SortKey::Cpu,
            Self::Dso => SortKey::Module,
            Self::Symbol => SortKey::Symbol,
            Self::Srcline => SortKey::Line,
            Self::Srcfile => SortKey::File,
            Self::Own | Self::Total => return None,
        })
    }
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
    #[arg(long, visible_alias = "percent-limit", value_name = "PERCENT", value_parser = percentage)]
    min_percent: Option<f64>,
    /// Show only the N costliest rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// A row for each combination of these, as in perf
    #[arg(
        short,
        long,
        value_name = "KEYS",
        value_delimiter = ',',
        ignore_case = true
    )]
    sort: Vec<Sort>,
    /// Order by total cost, which has that of callees
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Leave totals out, and hold self cost to --min-percent
    #[arg(long)]
    no_children: bool,
    /// Count samples in a tree, as a table always does
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Accepted for perf's sake
    #[arg(long = "stdio", hide = true)]
    _stdio: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pager: PagerArgs,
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

impl ReportArgs {
    fn layout(&self) -> Result<Layout> {
        let is_tree = self.tree || self.callers.is_some() || self.callees.is_some();
        let mut layout = Layout::default();
        for key in self.sort.iter().filter_map(|it| it.key()) {
            if !layout.keys.contains(&key) {
                layout.keys.push(key);
            }
        }
        ensure!(
            layout.keys.is_empty() || !(is_tree || self.by.is_some()),
            "these keys of --sort say what each row is; leave out them, or --by, --tree, --callers and --callees"
        );
        if let Some(By::Cgroup) = self.by {
            layout.keys.push(SortKey::Cgroup);
        }
        layout.by_total =
            self.sort.contains(&Sort::Total) || (self.children && !self.sort.contains(&Sort::Own));
        layout.hides_totals = self.no_children && !layout.by_total;
        layout.counts_samples = self.show_nr_samples;
        layout.min_percent = self.min_percent.unwrap_or(if is_tree { 0.5 } else { 0.0 });
        layout.most_rows = self.limit;
        Ok(layout)
    }
}

pub fn report(args: ReportArgs) -> Result<()> {
    let layout = args.layout()?;
    let view = match (args.callers.clone(), args.callees.clone()) {
        (Some(symbol), _) => View::Callers(symbol),
        (_, Some(symbol)) => View::Callees(symbol),
        _ if args.tree => View::Tree,
        _ => View::Flat(match args.by.unwrap_or(By::Symbol) {
            By::Symbol => Grouping::Symbol,
            By::Module => Grouping::Module,
            // The layout has its key.
            By::Process | By::Cgroup => Grouping::Process,
            By::Thread => Grouping::Thread,
            By::Cpu => Grouping::Cpu,
            By::Line => Grouping::Line,
            By::Syscall => return report_causes(args, Cause::SystemCall, layout),
            By::Wait => return report_causes(args, Cause::Wait, layout),
            By::Waker => return report_causes(args, Cause::Waker, layout),
            By::Mapping => return report_causes(args, Cause::Mapping, layout),
            By::Region => {
                ensure!(
                    !layout.by_total && layout.most_rows.is_none(),
                    "regions are listed whole and in the order that they began; leave out --limit, --sort and --children"
                );
                return report_regions(args.input, args.json, &args.pager);
            }
        }),
    };
    let focus = match &view {
        View::Callers(name) | View::Callees(name) => Some(name.as_str()),
        View::Flat(_) | View::Tree => None,
    };
    let frames = args
        .input
        .choice
        .frames()
        .unwrap_or(default_frames(args.json));
    let mut recording = args.input.load(default_frames(args.json), focus)?;
    if frames != Frames::All
        && matches!(
            view,
            View::Flat(Grouping::Symbol | Grouping::Line | Grouping::Module)
        )
    {
        recording.charge_askers();
    }
    let report = Report::with_layout(&recording, view, layout)?;
    match args.json {
        true => to_stdout(|out| report.write_json(out)),
        false => (args.pager)
            .show(|out| report.write_text_with_packages(out, terminal_style(), debug_package)),
    }
}

fn report_causes(args: ReportArgs, cause: Cause, mut layout: Layout) -> Result<()> {
    layout.most_branches = (!args.json && args.min_percent.is_none()).then_some(MOST_BRANCHES);
    let recording = args.input.load(default_frames(args.json), None)?;
    let report = CauseReport::new(&recording, cause, &layout);
    match args.json {
        true => to_stdout(|out| report.write_json(out)),
        false => (args.pager).show(|out| report.write_text(out, terminal_style())),
    }
}

fn report_regions(input: Input, json: bool, pager: &PagerArgs) -> Result<()> {
    let (path, choice) = input.resolve()?;
    let recording = choice.load(&path)?;
    let report = RegionReport::new(&recording, choice.regions());
    match json {
        true => to_stdout(|out| report.write_json(out)),
        false => pager.show(|out| report.write_text(out, terminal_style())),
    }
}

pub fn info(args: InfoArgs) -> Result<()> {
    // Its text shows no frames, and must have the digest that its JSON has.
    let (path, mut choice) = args.input.resolve()?;
    // Nor may that depend on what a server has today.
    choice.names.asks_for = None;
    let mut recording = choice.load(&path)?;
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
