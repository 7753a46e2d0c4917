//! What a gate says, in words that text and Markdown share.

use std::collections::{BTreeMap, BTreeSet};

use super::budget::Spending;
use super::row::{Reading, Row, Verdict};
use super::verdicts::{Gate, Judgement};
use crate::analysis::measure::Measure;
use crate::compare::blame::{Cause, Place};
use crate::compare::render::signed;
use crate::read::file_name;
use crate::text::{counted, precise};

/// Makes a name from the guest fit for the output.
pub(super) type Quote = fn(&str) -> String;

impl Verdict {
    pub fn word(self) -> &'static str {
        match self {
            Self::Fail => "FAIL",
            Self::Slower => "slower",
            Self::Gone => "GONE",
            Self::Unresolved => "UNRESOLVED",
            Self::Noisy => "NOISY",
            Self::Faster => "faster",
            Self::Removed => "removed",
            Self::New => "new",
            Self::Pass => "PASS",
            Self::Same => "same",
            Self::Unjudged => "no limit",
        }
    }

    fn after_count(self) -> &'static str {
        match self {
            Self::Fail => "over the limit",
            Self::Gone => "gone",
            Self::Unresolved => "unresolved",
            Self::Noisy => "noisy",
            Self::Pass => "within the limit",
            Self::Same => "the same",
            Self::Unjudged => "with no limit",
            _ => self.word(),
        }
    }

    fn advice(self, has_limits: bool) -> Option<&'static str> {
        Some(match self {
            Self::Gone if has_limits => {
                "GONE: a new recording lacks the region; if that is meant, pass --allow-missing."
            }
            Self::Unresolved => {
                "UNRESOLVED: too little was measured; run longer, raise -F, or loosen the limit."
            }
            Self::Noisy => {
                "NOISY: over the limit, but by less than the runs differ; record more seeds, the same on both sides."
            }
            _ => return None,
        })
    }
}

impl Gate {
    pub(super) fn is_by_region(&self) -> bool {
        self.rows.iter().any(|row| row.region.is_some())
    }

    pub(super) fn has_several_events(&self) -> bool {
        self.rows.iter().any(|row| row.event != self.rows[0].event)
    }

    /// Of [`Row::figures`]. A comparison has no limits.
    pub(super) fn figure_titles(&self) -> &'static [&'static str] {
        match self.verdict {
            Some(_) => &["Old", "New", "Change", "Limit"],
            None => &["Old", "New", "Change"],
        }
    }

    /// `FAIL: 1 region over the limit, 9 within the limit`.
    pub(super) fn headline(&self) -> String {
        let mut worst = BTreeMap::<_, Verdict>::new();
        for row in self.rows.iter().filter(|row| row.region.is_some()) {
            let verdict = worst.entry(&row.region).or_insert(row.verdict);
            *verdict = row.verdict.min(*verdict);
        }
        let mut counts = BTreeMap::<Verdict, u64>::new();
        worst
            .values()
            .for_each(|&it| *counts.entry(it).or_default() += 1);
        let part = |(at, (verdict, &count)): (usize, (&Verdict, &u64))| match at {
            0 => format!("{} {}", counted(count, "region"), verdict.after_count()),
            _ => format!("{count} {}", verdict.after_count()),
        };
        let parts: Vec<_> = counts.iter().enumerate().map(part).collect();
        let regions = (!parts.is_empty()).then(|| parts.join(", "));
        let word = self.verdict.map(|verdict| match verdict {
            Judgement::Pass => "PASS".to_owned(),
            Judgement::Fail => "FAIL".to_owned(),
            Judgement::Error => "ERROR".to_owned(),
        });
        word.into_iter()
            .chain(regions)
            .collect::<Vec<_>>()
            .join(": ")
    }

    /// What to do about each kind of verdict that is no answer.
    pub fn advice(&self) -> Vec<&'static str> {
        let verdicts: BTreeSet<_> = self.rows.iter().map(|row| row.verdict).collect();
        (verdicts
            .into_iter()
            .filter_map(|it| it.advice(self.verdict.is_some())))
        .collect()
    }

    /// That, and how to read the table.
    pub(super) fn legend(&self) -> Vec<String> {
        let advice = self.advice().into_iter();
        let readings = || self.rows.iter().filter_map(|row| row.new.or(row.old));
        let per = match readings().filter(|it| it.iterations.is_some()).count() {
            0 => "Each cost is that of a whole region",
            all if all == self.rows.len() => "Each cost is that of one iteration",
            _ => "Each cost is that of one iteration, or of a whole region that has no count",
        };
        let how = match self.rows.iter().filter(|row| row.exact).count() {
            0 => "estimated from samples",
            all if all == self.rows.len() => "counted exactly at the marks",
            _ => "counted exactly at the marks, or estimated from samples where marked ~",
        };
        let costs = self.is_by_region().then(|| format!("{per}, {how}."));
        advice.map(str::to_owned).chain(costs).collect()
    }

    /// The worst first, and otherwise in the order in which they ran.
    pub(super) fn sorted_rows(&self) -> Vec<&Row> {
        let mut regions: Vec<_> = self.rows.chunk_by(|a, b| a.region == b.region).collect();
        regions.sort_by_key(|rows| rows.iter().map(|row| row.verdict).min());
        regions.into_iter().flatten().collect()
    }
}

impl Row {
    /// A timer's name says nothing of what it measures.
    pub fn label(&self) -> String {
        let modes = self.event.find(':').map_or("", |at| &self.event[at..]);
        match self.measure {
            Measure::Count => self.event.clone(),
            Measure::Instructions => format!("instructions{modes}"),
            Measure::Time | Measure::Mixed => format!("time{modes}"),
        }
    }

    /// The old cost, the new, the change and the limit.
    pub fn figures(&self) -> [String; 4] {
        let cost = |reading: Option<Reading>| match reading {
            Some(it) if self.exact => precise(it.cost),
            Some(it) => format!("~{}", self.measure.figure(it.cost)),
            None => String::new(),
        };
        let limit = self.limit_percent.map(|it| format!("{it}%"));
        [
            cost(self.old),
            cost(self.new),
            self.change(),
            limit.unwrap_or_default(),
        ]
    }

    fn change(&self) -> String {
        // Too small a fall would show as -0.00%.
        let change = (self.change_percent).map(|it| if it.abs() < 0.005 { 0.0 } else { it });
        match (change, self.error_percent) {
            (Some(change), Some(error)) if error >= 0.005 => format!("{change:+.2}% ± {error:.2}%"),
            (Some(change), _) => format!("{change:+.2}%"),
            (None, _) if self.estimate.is_some() => "from none".to_owned(),
            (None, _) => String::new(),
        }
    }

    /// `Total: 1.20 s → 1.50 s, +25.00% ± 0.20% (limit +1%)`.
    pub fn sentence(&self) -> String {
        let what = match self.new.and_then(|it| it.iterations) {
            Some(_) => "Cost per iteration",
            None => "Total",
        };
        let [old, new] = [self.old, self.new].map(|it| it.map_or(0.0, |it| it.cost));
        let (old, new) = (self.measure.figure(old), self.measure.amount(new));
        let limit = self.limit_percent.unwrap_or(0.0);
        format!("{what}: {old} → {new}, {} (limit +{limit}%)", self.change())
    }

    /// Why it has grown, a line for each cause.
    pub fn explanation(&self, quote: Quote) -> Vec<String> {
        let causes = self.blame.causes.iter().map(|it| self.cause(it, quote));
        let mut lines: Vec<_> = causes
            .chain(self.blame.moves.iter().map(|it| it.describe(quote)))
            .collect();
        if let Some((old, new)) = self.old.zip(self.new) {
            let in_kernel = new
                .kernel_cost
                .zip(old.kernel_cost)
                .map(|(new, old)| new - old);
            if let Some(in_kernel) = in_kernel.filter(|it| *it > (new.cost - old.cost) / 10.0) {
                let [part, all] =
                    [in_kernel, new.cost - old.cost].map(|it| signed(self.measure, it));
                lines.push(format!("the kernel's part of the {all} is {part}"));
            }
        }
        if !self.blame.causes.iter().any(|it| it.significant) {
            let samples = counted(self.fewest_samples(), "sample");
            lines.push(format!(
                "with {samples}, no function grew beyond noise; run longer, or raise -F"
            ));
        }
        lines
    }

    fn cause(&self, cause: &Cause, quote: Quote) -> String {
        let place = |it: &Place| {
            let line = it.file.as_deref().zip(it.line);
            let line = line.map(|(file, line)| {
                format!(" at {}", quote(&format!("{}:{line}", file_name(file))))
            });
            let kernel = if it.kernel { " [k]" } else { "" };
            format!("{}{kernel}{}", quote(&it.symbol), line.unwrap_or_default())
        };
        let callers: String = cause
            .callers
            .iter()
            .map(|it| format!(", under {}", place(it)))
            .collect();
        format!(
            "{}{}{} {} {}{callers}",
            if cause.significant {
                ""
            } else {
                "most likely "
            },
            signed(self.measure, cause.change),
            match cause.error > cause.change / 1000.0 {
                true => format!(" ± {}", self.measure.figure(cause.error)),
                false => String::new(),
            },
            if cause.in_callees {
                "spread under"
            } else {
                "in"
            },
            place(&cause.place),
        )
    }
}

impl Spending {
    pub fn sentence(&self, quote: Quote) -> String {
        format!(
            "{} takes {:.2}% ± {:.2}% (budget {}%; {:.2}% in the baseline)",
            quote(&self.symbol),
            self.new_percent,
            self.error_percent,
            self.budget_percent,
            self.old_percent
        )
    }
}
