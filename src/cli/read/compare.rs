//! `vmprof diff` and `vmprof check`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use profile::{CompareOptions, Frames, Gate, Judgement, Recording, Style};

use super::input::{Choice, ChoiceArgs, default_frames};
use super::limits::LimitArgs;
use super::output::{self, named_file, terminal_style, warn};
use super::pair::{DEFAULT_DRIFT_PERCENT, Leniency, compare, load_pair};
use super::selectors::percentage;
use super::source::SourceArgs;

const REGRESSION: u8 = 3;

#[derive(clap::Args, Debug)]
struct Pairing {
    #[command(flatten)]
    leniency: Leniency,
    #[command(flatten)]
    choice: ChoiceArgs,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum DiffFormat {
    Text,
    Json,
    /// For a pull request
    #[value(alias = "md")]
    Markdown,
    /// A differential flame graph
    Svg,
    /// A web page with both recordings
    Html,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum GateFormat {
    Text,
    Json,
    /// A comment for a pull request
    #[value(alias = "md")]
    Markdown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum By {
    #[value(alias = "function")]
    Symbol,
    /// Here either side may be a folder of recordings
    Region,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Part {
    Region,
}

#[derive(clap::Args, Debug)]
pub struct DiffArgs {
    /// The recording from before the change
    old: PathBuf,
    /// The recording from after it
    new: PathBuf,
    /// What each row is
    #[arg(long, ignore_case = true, default_value = "symbol")]
    by: By,
    /// What to write [default: svg or html if -o names such a file, else text]
    #[arg(short, long, ignore_case = true)]
    format: Option<DiffFormat>,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also list the functions whose change is within noise
    #[arg(long)]
    all: bool,
    /// How much the machine's speed may differ between runs on the wall clock
    #[arg(long, value_name = "PERCENT", default_value_t = DEFAULT_DRIFT_PERCENT, value_parser = percentage)]
    drift: f64,
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    pairing: Pairing,
}

#[derive(clap::Args, Debug)]
pub struct CheckArgs {
    /// The recording to judge; or several, each with its own --seed, or a folder of them
    #[arg(required_unless_present = "input")]
    new: Vec<PathBuf>,
    /// The same as NEW; repeatable
    #[arg(short, long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// The recording to judge it against, or a folder of them; repeatable
    #[arg(long, value_name = "OLD", required = true)]
    baseline: Vec<PathBuf>,
    /// Judge each of these alone, not the total
    #[arg(long, ignore_case = true)]
    by: Option<Part>,
    /// What to write
    #[arg(short, long, ignore_case = true, default_value = "text")]
    format: GateFormat,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    pairing: Pairing,
}

impl Pairing {
    fn resolve(self, drift_percent: f64) -> Result<(Choice, CompareOptions)> {
        let choice = Choice::try_from(self.choice)?;
        let options = self.leniency.options(&choice, drift_percent);
        Ok((choice, options))
    }
}

fn write_gate(gate: &Gate, format: GateFormat, path: Option<&Path>) -> Result<()> {
    output::to(path, |out| match format {
        GateFormat::Text => gate.write_text(out, style_for(path)),
        GateFormat::Json => gate.write_json(out),
        GateFormat::Markdown => gate.write_markdown(out),
    })
}

fn style_for(path: Option<&Path>) -> Style {
    named_file(path).map_or_else(terminal_style, |_| Style::default())
}

pub fn diff(args: DiffArgs) -> Result<()> {
    let path = args.output.as_deref();
    output::protect(&[&args.old, &args.new], path)?;
    let (choice, options) = args.pairing.resolve(args.drift)?;
    let format = args
        .format
        .unwrap_or(match output::extension(path).as_str() {
            "svg" => DiffFormat::Svg,
            "html" | "htm" => DiffFormat::Html,
            _ => DiffFormat::Text,
        });
    let frames = (choice.frames).unwrap_or(default_frames(matches!(format, DiffFormat::Json)));
    if args.by == By::Region {
        let format = match format {
            DiffFormat::Text => GateFormat::Text,
            DiffFormat::Json => GateFormat::Json,
            DiffFormat::Markdown => GateFormat::Markdown,
            DiffFormat::Svg | DiffFormat::Html => {
                bail!("a flame graph is of functions; use --region NAME in place of `--by region`")
            }
        };
        let (mut old, mut new) = (choice.load_all(&[args.old])?, choice.load_all(&[args.new])?);
        Recording::keep_comparable_frames([&mut old, &mut new], frames);
        return write_gate(
            &Gate::compare_regions([&old, &new], &options)?,
            format,
            path,
        );
    }
    let [old, new] = load_pair(&choice, [&args.old, &args.new], frames)?;
    let comparison = compare(&old, &new, &options)?;
    output::to(path, |out| match format {
        DiffFormat::Text => comparison.write_text(out, style_for(path), args.all),
        DiffFormat::Json => comparison.write_json(out),
        DiffFormat::Markdown => comparison.write_markdown(out, args.all),
        DiffFormat::Svg => comparison.write_svg(out),
        DiffFormat::Html => args.sources.embed(comparison.page(), &choice).write(out),
    })
}

pub fn check(mut args: CheckArgs) -> Result<ExitCode> {
    args.new.append(&mut args.input);
    let path = args.output.as_deref();
    let inputs: Vec<_> = args
        .baseline
        .iter()
        .chain(&args.new)
        .chain(&args.limits.file)
        .map(PathBuf::as_path)
        .collect();
    output::protect(&inputs, path)?;
    let rules = args.limits.rules()?;
    let (choice, options) = args.pairing.resolve(0.0)?;
    let mut sides = [
        choice.load_all(&args.baseline)?,
        choice.load_all(&args.new)?,
    ];
    // A budget holds whatever the format is, and whatever frames the baseline has.
    let mut budgeted = match rules.budgets.is_empty() {
        true => Default::default(),
        false => sides.clone(),
    };
    (budgeted.iter_mut().flatten())
        .for_each(|it| it.keep_frames(choice.frames.unwrap_or(Frames::All)));
    let frames = (choice.frames).unwrap_or(default_frames(matches!(args.format, GateFormat::Json)));
    Recording::keep_comparable_frames(sides.each_mut().map(Vec::as_mut_slice), frames);
    let [sides, budgeted] = [&sides, &budgeted].map(|it| it.each_ref().map(Vec::as_slice));
    let gate = Gate::check_with_budgets_on(sides, budgeted, &options, args.by.is_some(), &rules)?;
    gate.caveats().iter().for_each(warn);
    write_gate(&gate, args.format, path)?;
    match gate.judgement() {
        Judgement::Pass => Ok(ExitCode::SUCCESS),
        Judgement::Fail => Ok(REGRESSION.into()),
        Judgement::Error => bail!("{}", gate.advice().join(" ")),
    }
}
