//! A comparison as text, JSON and Markdown.

use std::io::{self, Write};

use super::side::{Z_95, z_for};
use super::{Change, Comparison, FunctionChange};
use crate::analysis::measure::Measure;
use crate::table::{Cell, Column, Paint, Style, Table};
use crate::text::{counted, fit, printable};

const TITLES: [&str; 6] = [
    "Self change",
    "Error",
    "Self share",
    "Total change",
    "Error",
    "Total share",
];

/// A pull request's comment has a size limit, and a reader.
const MOST_MARKDOWN_ROWS: usize = 30;

impl Change {
    fn paint(&self) -> Paint {
        match (self.significant, self.change > 0.0) {
            (false, _) => Paint::Dim,
            (true, true) => Paint::Hot,
            (true, false) => Paint::Good,
        }
    }

    /// The change, its error and the two shares. `~` marks a change that may be noise.
    fn cells(&self, measure: Measure) -> [String; 3] {
        let noise = if self.significant { "" } else { "~" };
        [
            format!("{noise}{}", signed(measure, self.change)),
            format!("±{}", measure.figure(self.error)),
            format!("{:.1}→{:.1}%", self.old_share, self.new_share),
        ]
    }
}

pub(crate) fn signed(measure: Measure, value: f64) -> String {
    format!(
        "{}{}",
        if value < 0.0 { "-" } else { "+" },
        measure.figure(value.abs())
    )
}

/// Inside a code span nothing is markup, but a table's `|` and the span's own delimiter.
pub(crate) fn code_span(text: &str) -> String {
    format!(
        "`{}`",
        fit(&printable(text), 120)
            .replace('`', "'")
            .replace('\\', "∖")
            .replace('|', r"\|")
    )
}

impl Comparison<'_> {
    /// `Total: 1.20 s → 1.50 s, +25.00% ± 0.20%`.
    pub(super) fn describe_total(&self) -> String {
        let Change {
            old,
            new,
            error,
            change_percent,
            ..
        } = self.total;
        let what = if self.per_iteration {
            "Cost per iteration"
        } else {
            "Total"
        };
        let relative =
            change_percent.map(|change| format!(", {change:+.2}% ± {:.2}%", error * 100.0 / old));
        format!(
            "{what}: {} → {}{}",
            self.measure.figure(old),
            self.measure.amount(new),
            relative.unwrap_or_default()
        )
    }

    fn describe_basis(&self) -> String {
        let [old, new] = self.sides.each_ref().map(|side| side.all.samples);
        let host = self.sides[1].recording.describe_source(self.sides[1].event);
        format!(
            "{} against {} ({host})",
            counted(old, "sample"),
            crate::text::grouped(new)
        )
    }

    pub(super) fn verdict(&self) -> String {
        let changed = self.rows(false).len() as u64;
        // Otherwise a total far outside its error would be called noise with no reason given.
        let noise = if self.total.change.abs() > z_for(1) / Z_95 * self.total.error {
            "the machine's drift (see --drift)"
        } else {
            "noise"
        };
        match (changed, self.total.significant) {
            (0, false) => format!("No change beyond {noise}."),
            (0, true) => "The total changed, but no one function did beyond noise.".to_owned(),
            (_, true) => format!("The total and {} changed.", counted(changed, "function")),
            (_, false) => format!(
                "{} changed; the total is within {noise}.",
                counted(changed, "function")
            ),
        }
    }

    fn rows(&self, all: bool) -> Vec<&FunctionChange> {
        // A caller such as `main` only repeats the total.
        let holds_everything = |it: &FunctionChange| {
            !it.own.significant && it.total.old_share.min(it.total.new_share) > 99.0
        };
        self.functions
            .iter()
            .filter(|function| all || function.changed && !holds_everything(function))
            .collect()
    }

    /// `all` includes functions whose change is within noise.
    pub fn write_text(&self, out: &mut impl Write, style: Style, all: bool) -> io::Result<()> {
        style.line(
            out,
            Paint::Plain,
            &format!("{}: {}", self.event, self.describe_basis()),
        )?;
        style.line(out, Paint::Plain, &self.describe_total())?;
        style.line(out, Paint::Bold, &self.verdict())?;
        for it in &self.moves {
            style.line(
                out,
                Paint::Plain,
                &format!("Some {}.", it.describe(str::to_owned)),
            )?;
        }
        self.notes.write(out, style)?;
        let rows = self.rows(all);
        if rows.is_empty() {
            return Ok(());
        }
        // On a narrow terminal the name matters more than the total's share.
        let numbers = if style.width.is_some_and(|width| width < 110) {
            TITLES.len() - 1
        } else {
            TITLES.len()
        };
        let mut columns: Vec<_> = TITLES[..numbers]
            .iter()
            .map(|&title| (title, Column::Number))
            .collect();
        columns.push(("Symbol", Column::Text { weight: 1 }));
        let mut table = Table::new(&columns);
        for function in rows {
            let changes = [function.own, function.total].into_iter();
            let cells = changes.flat_map(|change| {
                change
                    .cells(self.measure)
                    .map(|text| Cell::new(text, change.paint()))
            });
            table.push(
                cells
                    .take(numbers)
                    .chain([Cell::function(&function.symbol, function.kernel)])
                    .collect(),
            );
        }
        writeln!(out)?;
        table.write(out, style)?;
        style.line(
            out,
            Paint::Dim,
            "Errors are 95% intervals of sampling; ~ marks what may be noise.",
        )
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        crate::write_json(out, self)
    }

    pub fn write_markdown(&self, out: &mut impl Write, all: bool) -> io::Result<()> {
        writeln!(out, "**{}** {}\n", self.verdict(), self.describe_total())?;
        let moves = self
            .moves
            .iter()
            .map(|it| format!("Some {}.", it.describe(code_span)));
        for note in moves.chain(self.notes.lines()) {
            writeln!(out, "{note}\n")?;
        }
        let rows = self.rows(all);
        if !rows.is_empty() {
            writeln!(
                out,
                "| Function | {} |\n|---{}|",
                TITLES.join(" | "),
                "|--:".repeat(TITLES.len())
            )?;
            for function in rows.iter().take(MOST_MARKDOWN_ROWS) {
                // A pair of plain tildes would strike the text out.
                let [own, total] = [function.own, function.total]
                    .map(|change| change.cells(self.measure).join(" | ").replace('~', r"\~"));
                let kernel = if function.kernel { " (kernel)" } else { "" };
                writeln!(
                    out,
                    "| {}{kernel} | {own} | {total} |",
                    code_span(&function.symbol)
                )?;
            }
            if let more @ 1.. = rows.len().saturating_sub(MOST_MARKDOWN_ROWS) {
                write!(
                    out,
                    "\n{} left out.",
                    counted(more as u64, "smaller change")
                )?;
            }
            writeln!(
                out,
                "\nErrors are 95% intervals of sampling; \\~ marks what may be noise.\n"
            )?;
        }
        writeln!(out, "{}: {}", code_span(self.event), self.describe_basis())
    }
}
