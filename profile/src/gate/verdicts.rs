//! Judges each region and event, and then the whole.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde::Serialize;

use super::budget::Spending;
use super::error::{CheckError, GateError};
use super::row::{Row, Standard, Verdict};
use super::rules::{Rules, matches};
use super::runs::{Runs, SIDES, require_sound};
use crate::compare::blame::Blame;
use crate::compare::names::Matcher;
use crate::compare::side::{Side, z_for};
use crate::compare::{CompareOptions, Comparison, comparable};
use crate::notes::Notes;
use crate::read::Recording;
use crate::text::listing;

/// Beside the first event, a limit that names none holds for these.
const MAIN_EVENTS: [&str; 3] = ["instructions", "cycles", "estimated-cycles"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Judgement {
    Pass,
    Fail,
    /// Nothing failed, but a region has gone or could not be judged.
    Error,
}

/// Passes only when it can tell that nothing got worse.
#[derive(Debug, Serialize)]
pub struct Gate {
    /// `None` for a comparison with no limits.
    pub(super) verdict: Option<Judgement>,
    /// Whether any row has another verdict than that it passes or is the same.
    pub(super) changed: bool,
    pub(super) rows: Vec<Row>,
    pub(super) budgets: Vec<Spending>,
    #[serde(flatten)]
    pub(super) notes: Notes,
    #[serde(skip)]
    caveats: Vec<String>,
}

impl Gate {
    /// `sides` are the old recordings and the new. Each region is judged alone if `by_region`, if
    /// `options` name several or one that has gone, or if a limit is for some.
    pub fn check(
        sides: [&[Recording]; 2],
        options: &CompareOptions,
        by_region: bool,
        rules: &Rules,
    ) -> Result<Self, GateError> {
        Self::check_with_budgets_on(sides, sides, options, by_region, rules)
    }

    /// As [`check`](Self::check), with budgets judged on `budgeted`: the same recordings, with other
    /// [`Frames`](crate::Frames) than the blame is to name.
    pub fn check_with_budgets_on(
        sides: [&[Recording]; 2],
        budgeted: [&[Recording]; 2],
        options: &CompareOptions,
        by_region: bool,
        rules: &Rules,
    ) -> Result<Self, GateError> {
        if rules.limits.is_empty() && rules.budgets.is_empty() {
            return Err(CheckError::NoThreshold.into());
        }
        let runs = Runs::new(sides, options)?;
        for (recordings, which) in sides.into_iter().zip(SIDES).rev() {
            (recordings.iter()).try_for_each(|it| require_sound(it, which))?;
        }
        require_events(&runs, rules)?;
        let regions = runs.regions();
        let needs_rows = regions.len() > 1 || regions.iter().any(|it| runs.has_gone(it));
        let by_region = by_region
            || !options.regions.is_empty() && needs_rows
            || rules.limits.iter().any(|it| it.region.is_some());
        let limit = |region: Option<&str>, event: usize| {
            let name = runs.events[event];
            let is_cost = MAIN_EVENTS.contains(&name.split(':').next().unwrap_or(name));
            rules.limit(region, name, event == 0 || by_region && is_cost)
        };
        let mut rows = Vec::new();
        if by_region {
            rows = judge_regions(&runs, &regions, |region, event| {
                Standard::Limit(limit(Some(region), event))
            })?;
            if !rules.limits.is_empty() && rows.iter().all(|row| row.limit_percent.is_none()) {
                return Err(GateError::NothingJudged);
            }
        } else {
            for event in (0..runs.events.len()).filter(|&it| it == 0 || limit(None, it).is_some()) {
                let measured = runs.measure(None, event)?;
                let sides = measured.each_ref().map(Vec::as_slice);
                rows.extend(judge_whole(sides, limit(None, event), event > 0)?);
            }
        }
        for row in rows.iter_mut().filter(|row| row.verdict == Verdict::Gone) {
            let name = row.region.as_deref().unwrap_or_default();
            if rules.may_go.iter().any(|pattern| matches(pattern, name)) {
                row.verdict = Verdict::Removed;
            }
        }
        let mut caveats = comparable::caveats(&sides[0][0], &sides[1][0]);
        if runs.events.len() > 1 && !by_region && rows.len() < 2 {
            caveats.push(comparable::only_one_event(runs.events[0]));
        }
        let patterns: BTreeSet<_> = rules
            .limits
            .iter()
            .filter_map(|it| it.region.as_ref())
            .collect();
        let unused = patterns
            .into_iter()
            .filter(|it| !regions.iter().any(|name| matches(it, name)));
        caveats.extend(unused.map(|it| format!("a limit is for {it:?}, which names no region")));
        let (notes, budgets) = (notes(&runs, &rows), spending(budgeted, options, rules)?);
        Ok(Self {
            caveats,
            ..Self::conclude(rows, budgets, notes, true)
        })
    }

    /// Says of each region whether it has changed by more than noise.
    pub fn compare_regions(
        sides: [&[Recording]; 2],
        options: &CompareOptions,
    ) -> Result<Self, GateError> {
        let runs = Runs::new(sides, options)?;
        let regions = runs.regions();
        let standard = Standard::Noise {
            z: z_for(regions.len() * runs.events.len()),
            drift_percent: options.drift_percent,
        };
        let rows = judge_regions(&runs, &regions, |_, _| standard)?;
        let notes = notes(&runs, &rows);
        Ok(Self::conclude(rows, Vec::new(), notes, false))
    }

    pub(super) fn conclude(
        rows: Vec<Row>,
        budgets: Vec<Spending>,
        mut notes: Notes,
        has_limits: bool,
    ) -> Self {
        if let Some(row) = rows.iter().find(|row| row.may_be_chance()) {
            notes.warnings.push(format!(
                "a total's error may exceed its limit of {}%, so that verdict may be chance; run longer, raise -F, or loosen the limit",
                row.limit_percent.unwrap_or(0.0)
            ));
        }
        let verdicts =
            (rows.iter().map(|it| it.verdict)).chain(budgets.iter().map(|it| it.verdict));
        let worst = verdicts.min().unwrap_or(Verdict::Pass);
        Self {
            verdict: has_limits.then_some(match worst {
                Verdict::Fail => Judgement::Fail,
                Verdict::Gone | Verdict::Unresolved => Judgement::Error,
                _ => Judgement::Pass,
            }),
            changed: worst < Verdict::Pass,
            rows,
            budgets,
            notes,
            caveats: Vec::new(),
        }
    }

    /// What the user should mend in how the runs were recorded or the gate was asked.
    pub fn caveats(&self) -> &[String] {
        &self.caveats
    }

    /// A comparison with no limits passes.
    pub fn judgement(&self) -> Judgement {
        self.verdict.unwrap_or(Judgement::Pass)
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        crate::write_json(out, self)
    }
}

fn require_events(runs: &Runs<'_>, rules: &Rules) -> Result<(), GateError> {
    let mut unknown =
        (rules.limits.iter()).filter(|limit| !runs.events.iter().any(|it| limit.names_event(it)));
    match unknown.find_map(|limit| limit.event.clone()) {
        Some(event) => Err(GateError::UnknownEvent {
            event,
            present: listing(&runs.events, 16),
        }),
        None => Ok(()),
    }
}

fn judge(
    region: Option<&str>,
    sides: [&[Side<'_>]; 2],
    standard: Standard,
    may_be_zero: bool,
) -> Option<Row> {
    let mut row = Row::new(region, sides, standard, may_be_zero)?;
    if let ([old, ..], [new, ..], true) = (sides[0], sides[1], row.has_grown()) {
        row.blame = Blame::new(sides, &Matcher::new(old.recording, new.recording));
    }
    Some(row)
}

/// Here what cannot be judged is an error, since there is nothing else to show.
pub(super) fn judge_whole(
    sides: [&[Side<'_>]; 2],
    limit: Option<f64>,
    may_be_zero: bool,
) -> Result<Option<Row>, CheckError> {
    for (runs, which) in sides.into_iter().zip(SIDES).rev() {
        if (runs.iter()).any(|run| run.weight() == 0 && !(may_be_zero && run.exact.is_some())) {
            return Err(CheckError::Empty(which));
        }
    }
    let row = limit.and_then(|_| judge(None, sides, Standard::Limit(limit), may_be_zero));
    match (row, limit) {
        (Some(row), Some(limit)) if row.verdict == Verdict::Unresolved => {
            Err(CheckError::TooFewSamples {
                what: format!("{limit}%"),
                samples: row.fewest_samples(),
                error: row.estimate.map_or(0.0, |it| it.resolution),
            })
        }
        (row, _) => Ok(row),
    }
}

fn judge_regions(
    runs: &Runs<'_>,
    regions: &[&str],
    standard: impl Fn(&str, usize) -> Standard,
) -> Result<Vec<Row>, GateError> {
    let mut rows = Vec::new();
    for &region in regions {
        for event in 0..runs.events.len() {
            let measured = runs.measure(Some(region), event)?;
            let sides = measured.each_ref().map(Vec::as_slice);
            rows.extend(judge(
                Some(region),
                sides,
                standard(region, event),
                event > 0,
            ));
        }
    }
    (!rows.is_empty())
        .then_some(rows)
        .ok_or(GateError::NoRegions)
}

/// Of several new recordings, the one in which the function takes most is judged.
fn spending(
    [old, new]: [&[Recording]; 2],
    options: &CompareOptions,
    rules: &Rules,
) -> Result<Vec<Spending>, GateError> {
    let new = new.iter().filter(|_| !rules.budgets.is_empty());
    let compare = |new| {
        Ok(Comparison::new(
            old.first().ok_or(GateError::NoRecording)?,
            new,
            options,
        )?)
    };
    let comparisons: Vec<_> = new.map(compare).collect::<Result<_, GateError>>()?;
    let mut worst = Vec::new();
    for budget in &rules.budgets {
        let all: Vec<_> =
            (comparisons.iter().map(|it| Spending::new(it, budget))).collect::<Result<_, _>>()?;
        worst.extend(
            all.into_iter()
                .max_by(|a, b| a.new_percent.total_cmp(&b.new_percent)),
        );
    }
    Ok(worst)
}

fn notes(runs: &Runs<'_>, rows: &[Row]) -> Notes {
    let newest = runs.sides[1][0].recording;
    let is_shown = |&event: &u16| rows.iter().any(|row| row.event == newest.event(event).name);
    let mut events: Vec<_> = newest
        .measured_events()
        .into_iter()
        .filter(is_shown)
        .collect();
    events.extend(events.is_empty().then(|| newest.measured_events()[0]));
    let mut warnings = Vec::new();
    for (runs, name) in runs.sides.iter().zip(["the old run", "the new run"]) {
        let found: BTreeSet<_> = runs
            .iter()
            .flat_map(|it| it.recording.warnings(name))
            .collect();
        warnings.extend(found);
    }
    let [old, new] = runs.sides.each_ref().map(|side| side[0].recording);
    warnings.extend(comparable::warnings(
        old,
        new,
        runs.sides.iter().all(|it| it.len() == 1),
    ));
    Notes {
        warnings,
        ..newest.notes(&events)
    }
}
