//! `vmprof check`: a gate that passes only when it can tell that nothing got worse.

use std::io::{self, Write};

use super::names::stable_name;
use super::render::signed;
use super::{Comparison, FunctionChange, Side, Z_95};
use crate::analysis::lookup::nearest;
use crate::notes::Notes;
use crate::table::{Paint, Style};
use crate::text::{counted, percent};

/// The most that a function and its callees may take of the total.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    pub symbol: String,
    pub percent: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub max_regression_percent: Option<f64>,
    pub budgets: Vec<Budget>,
}

/// Why there is no verdict. None of these is a pass.
#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error("there is nothing to check; give --max-regression PERCENT or --budget SYMBOL=PERCENT")]
    NoThreshold,
    #[error("the {0} recording is unfinished or damaged; record it again")]
    Unfinished(&'static str),
    #[error("the {0} recording's command failed with status {1}; fix it and record again")]
    Failed(&'static str, i32),
    #[error("the {0} recording has no non-idle samples to check; record more, or select more")]
    Empty(&'static str),
    #[error(
        "too few samples to resolve {what}: {} leave an error of ±{error:.2}%; \
         run longer, raise -F, or loosen the limit", counted(*samples, "sample")
    )]
    TooFewSamples {
        what: String,
        samples: u64,
        error: f64,
    },
    #[error(
        "the budget's function {symbol:?} is not in the new recording's selected samples; the candidates are: {candidates}"
    )]
    UnknownSymbol { symbol: String, candidates: String },
}

struct Finding {
    failed: bool,
    summary: String,
    causes: Vec<String>,
}

pub struct Check {
    findings: Vec<Finding>,
    notes: Notes,
}

impl Check {
    pub fn new(comparison: &Comparison<'_>, limits: &Limits) -> Result<Self, CheckError> {
        if limits.max_regression_percent.is_none() && limits.budgets.is_empty() {
            return Err(CheckError::NoThreshold);
        }
        for (side, which) in comparison.sides.iter().zip(["baseline", "new"]).rev() {
            require_sound(side, which)?;
        }
        let mut notes = comparison.notes.clone();
        let growth = limits
            .max_regression_percent
            .map(|limit| check_growth(comparison, limit, &mut notes));
        let budgets = limits
            .budgets
            .iter()
            .map(|budget| check_budget(comparison, budget));
        Ok(Self {
            findings: growth
                .into_iter()
                .chain(budgets)
                .collect::<Result<_, _>>()?,
            notes,
        })
    }

    pub fn passed(&self) -> bool {
        self.findings.iter().all(|finding| !finding.failed)
    }

    pub fn write_text(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        for finding in &self.findings {
            let (paint, word) = if finding.failed {
                (Paint::Hot, "FAIL")
            } else {
                (Paint::Good, "PASS")
            };
            style.line(out, paint, &format!("{word} {}", finding.summary))?;
            for cause in &finding.causes {
                style.line(out, Paint::Plain, &format!("  {cause}"))?;
            }
        }
        self.notes.write(out, style)
    }
}

fn require_sound(side: &Side<'_>, which: &'static str) -> Result<(), CheckError> {
    match &side.recording.outcome {
        _ if !side.recording.is_finished() => Err(CheckError::Unfinished(which)),
        Some(outcome) if outcome.exit_status != 0 => {
            Err(CheckError::Failed(which, outcome.exit_status))
        }
        _ if side.all.weight == 0 => Err(CheckError::Empty(which)),
        _ => Ok(()),
    }
}

fn check_growth(
    comparison: &Comparison<'_>,
    limit: f64,
    notes: &mut Notes,
) -> Result<Finding, CheckError> {
    let total = comparison.total;
    let growth = total.change * 100.0 / total.old;
    // Every lost sample may have belonged to the selection.
    let lost = comparison
        .sides
        .iter()
        .map(|side| percent(side.recording.accounting.lost, side.all.samples));
    let lost = lost.sum::<f64>();
    let in_percent = |error: f64| error * 100.0 / total.old + lost;
    let is_unresolved = |error: f64| error > limit && growth - error <= limit;
    // A deterministic total's error is a loose bound, so only too coarse a sample refuses a verdict.
    let error = in_percent(if comparison.deterministic {
        let [old, new] =
            (comparison.sides.each_ref()).map(|side| side.per_iteration(side.quantum()));
        old.hypot(new)
    } else {
        total.error
    });
    if is_unresolved(error) {
        let samples = comparison
            .sides
            .iter()
            .map(|side| side.all.samples)
            .min()
            .unwrap_or(0);
        return Err(CheckError::TooFewSamples {
            what: format!("{limit}%"),
            samples,
            error,
        });
    }
    if is_unresolved(in_percent(total.error)) {
        notes.warnings.push(format!(
            "the total's error may exceed the limit of {limit}%, so this verdict may be chance; run longer, raise -F, or loosen the limit"
        ));
    }
    let failed = growth > limit;
    Ok(Finding {
        failed,
        summary: format!("{} (limit +{limit}%)", comparison.describe_total()),
        causes: if failed {
            causes(comparison)
        } else {
            Vec::new()
        },
    })
}

/// The functions whose own code grew most, then the callers that carry much of the growth.
fn causes(comparison: &Comparison<'_>) -> Vec<String> {
    const MOST: usize = 8;
    let growth = comparison.total.change;
    let describe = |function: &FunctionChange, change: super::Change, place: &str| {
        let (amount, error) = (
            signed(comparison.measure, change.change),
            comparison.measure.amount(change.error),
        );
        format!(
            "{amount} ± {error} {place} {}{}",
            function.symbol,
            if function.kernel { " [k]" } else { "" }
        )
    };
    let functions = comparison.functions.iter();
    let mut leaves: Vec<_> = functions
        .clone()
        .filter(|function| function.own.change > 0.0)
        .take(MOST)
        .collect();
    let largest = leaves.first().map_or(0.0, |function| function.own.change);
    // A large function's noise can rival a small one's growth, so it is named only while much of
    // the growth is unexplained.
    let mut explained = 0.0;
    leaves.retain(|FunctionChange { own, .. }| {
        let is_needed = explained < growth * 2.0 / 3.0;
        explained += own.change;
        own.change >= largest / 5.0 && (is_needed || own.change > own.error / Z_95)
    });

    // The smallest of the callers that grew is the nearest to the cause. A third of the growth is
    // enough: of a short system call's cost, half lies outside its handler.
    let mut callers: Vec<_> = functions
        .filter(|function| function.total.change - function.own.change >= growth / 3.0)
        .collect();
    callers.sort_by(|a, b| {
        (a.kernel, a.total.new)
            .partial_cmp(&(b.kernel, b.total.new))
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    let nearest = callers
        .chunk_by(|a, b| a.kernel == b.kernel)
        .flat_map(|callers| callers.iter().take(MOST / 2));
    let leaves = leaves
        .iter()
        .map(|function| describe(function, function.own, "in"));
    leaves
        .chain(nearest.map(|function| describe(function, function.total, "under")))
        .collect()
}

fn check_budget(comparison: &Comparison<'_>, budget: &Budget) -> Result<Finding, CheckError> {
    let present = comparison
        .functions
        .iter()
        .filter(|function| function.total.new > 0.0);
    let function = (present.clone())
        .filter(|function| function.symbol == stable_name(&budget.symbol))
        .max_by(|a, b| a.total.new.total_cmp(&b.total.new))
        .ok_or_else(|| CheckError::UnknownSymbol {
            symbol: budget.symbol.clone(),
            candidates: nearest(
                &budget.symbol,
                present.map(|function| function.symbol.as_str()),
            ),
        })?;

    // A share at the budget must be known to within half of itself.
    let samples = comparison.sides[1].all.samples;
    let error_at = |share: f64| Z_95 * (share * (100.0 - share).max(0.0) / samples as f64).sqrt();
    let (share, limit) = (function.total.new_share, budget.percent);
    let error = error_at(limit).max(100.0 / samples as f64);
    if error > limit / 2.0 && share - error.max(error_at(share)) <= limit {
        return Err(CheckError::TooFewSamples {
            what: format!("a budget of {limit}%"),
            samples,
            error,
        });
    }
    let summary = format!(
        "{} takes {share:.2}% ± {:.2}% (budget {limit}%; {:.2}% in the baseline)",
        function.symbol,
        error_at(share),
        function.total.old_share
    );
    Ok(Finding {
        failed: share > limit,
        summary,
        causes: Vec::new(),
    })
}
