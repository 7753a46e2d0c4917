//! `vmprof diff` and `vmprof check`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use profile::{Aspect, Budget, Check, CompareOptions, Comparison, Limits, Style};

use super::input::{Choice, ChoiceArgs};
use super::output::{self, named_file, terminal_style, warn};
use super::selectors::percentage;

const REGRESSION: u8 = 3;

#[derive(clap::Args, Debug)]
struct Pairing {
    /// Compare although the recordings differ in host, event, vcpus, kernel or qemu
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = aspect)]
    allow_different: Vec<Aspect>,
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
}

#[derive(clap::Args, Debug)]
pub struct DiffArgs {
    /// The recording from before the change
    old: PathBuf,
    /// The recording from after it
    new: PathBuf,
    /// What to write
    #[arg(short, long, ignore_case = true, default_value = "text")]
    format: DiffFormat,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also list the functions whose change is within noise
    #[arg(long)]
    all: bool,
    /// How much the machine's speed may differ between runs on the wall clock
    #[arg(long, value_name = "PERCENT", default_value = "25", value_parser = percentage)]
    drift: f64,
    #[command(flatten)]
    pairing: Pairing,
}

#[derive(clap::Args, Debug)]
pub struct CheckArgs {
    /// The recording to judge
    new: PathBuf,
    /// The recording to judge it against
    #[arg(long, value_name = "OLD")]
    baseline: PathBuf,
    /// How much the total may grow
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    max_regression: Option<f64>,
    /// The most that a function and its callees may take of the total; repeatable
    #[arg(long, value_name = "SYMBOL=PERCENT", value_parser = budget)]
    budget: Vec<Budget>,
    #[command(flatten)]
    pairing: Pairing,
}

fn aspect(text: &str) -> Result<Aspect, &'static str> {
    let found = Aspect::ALL
        .into_iter()
        .find(|aspect| aspect.name().eq_ignore_ascii_case(text.trim()));
    found.ok_or("expected host, event, vcpus, kernel or qemu")
}

fn budget(text: &str) -> Result<Budget, String> {
    // The last `=`, since `operator=` is a name.
    let (symbol, percent) = text
        .rsplit_once('=')
        .ok_or("expected SYMBOL=PERCENT, such as parse=20")?;
    match percentage(percent)? {
        percent @ ..=100.0 => Ok(Budget {
            symbol: symbol.trim().to_owned(),
            percent,
        }),
        _ => Err("a share of the total cannot be over 100%".to_owned()),
    }
}

impl Pairing {
    fn compare<T>(
        self,
        [old, new]: [&Path; 2],
        drift_percent: f64,
        then: impl FnOnce(&Comparison<'_>) -> Result<T>,
    ) -> Result<T> {
        let choice = Choice::from(self.choice);
        let (old, new) = (choice.load(old)?, choice.load(new)?);
        // A region's count says nothing of the samples outside it.
        let within_regions = !choice.selectors.invert && !choice.selectors.any;
        let regions = if within_regions {
            choice.selectors.regions
        } else {
            Vec::new()
        };
        let options = CompareOptions {
            allow_different: self.allow_different,
            regions,
            drift_percent,
        };
        let comparison = Comparison::new(&old, &new, &options)?;
        comparison.caveats().into_iter().for_each(warn);
        then(&comparison)
    }
}

pub fn diff(args: DiffArgs) -> Result<()> {
    let (inputs, path) = ([args.old.as_path(), &args.new], args.output.as_deref());
    output::protect(&inputs, path)?;
    let style = if named_file(path).is_some() {
        Style::default()
    } else {
        terminal_style()
    };
    args.pairing.compare(inputs, args.drift, |comparison| {
        output::to(path, |out| match args.format {
            DiffFormat::Text => comparison.write_text(out, style, args.all),
            DiffFormat::Json => comparison.write_json(out),
            DiffFormat::Markdown => comparison.write_markdown(out, args.all),
            DiffFormat::Svg => comparison.write_svg(out),
        })
    })
}

pub fn check(args: CheckArgs) -> Result<ExitCode> {
    let limits = Limits {
        max_regression_percent: args.max_regression,
        budgets: args.budget,
    };
    let check = args
        .pairing
        .compare([&args.baseline, &args.new], 0.0, |comparison| {
            Ok(Check::new(comparison, &limits)?)
        })?;
    output::to_stdout(|out| check.write_text(out, terminal_style()))?;
    Ok(if check.passed() {
        ExitCode::SUCCESS
    } else {
        REGRESSION.into()
    })
}
