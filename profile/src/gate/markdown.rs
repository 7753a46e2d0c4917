//! A gate's verdicts as a comment on a pull request.

use std::io::{self, Write};

use super::row::{Row, Verdict};
use super::verdicts::Gate;
use crate::compare::render::code_span;
use crate::text::counted;

/// GitHub takes a comment of 65,536 characters.
const TABLE_BYTES: usize = 32_000;
const BLAME_BYTES: usize = 24_000;

/// Writes as many `parts` as fit, and says how many that leaves out.
fn write_within(
    out: &mut impl Write,
    mut room: usize,
    parts: &[String],
    noun: &str,
) -> io::Result<()> {
    for (written, part) in parts.iter().enumerate() {
        let Some(left) = room.checked_sub(part.len() + 1) else {
            return writeln!(
                out,
                "\n{} left out.",
                counted((parts.len() - written) as u64, noun)
            );
        };
        room = left;
        writeln!(out, "{part}")?;
    }
    Ok(())
}

fn name(row: &Row) -> String {
    row.region.as_deref().map_or("The total".into(), code_span)
}

fn bold_if_bad(verdict: Verdict) -> String {
    match verdict <= Verdict::Noisy {
        true => format!("**{}**", verdict.word()),
        false => verdict.word().to_owned(),
    }
}

/// A pair of plain tildes would strike the text out.
fn without_markup(text: &str) -> String {
    text.replace('~', r"\~")
}

impl Gate {
    pub fn write_markdown(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "### {}\n", self.headline())?;
        let rows = self.sorted_rows();
        if !rows.is_empty() {
            self.write_table(&rows, out)?;
        }
        for it in &self.budgets {
            writeln!(
                out,
                "{} {}\n",
                bold_if_bad(it.verdict),
                it.sentence(code_span)
            )?;
        }
        let explain = |row: &&Row| {
            let lines = row.explanation(code_span).into_iter();
            let lines: String = lines.map(|line| format!("- {line}\n")).collect();
            format!("{}, {}:\n\n{lines}", name(row), code_span(&row.label()))
        };
        let blame: Vec<_> = rows
            .iter()
            .filter(|row| row.has_grown())
            .map(explain)
            .collect();
        if !blame.is_empty() {
            writeln!(out, "<details><summary>What grew</summary>\n")?;
            write_within(out, BLAME_BYTES, &blame, "explanation")?;
            writeln!(out, "</details>\n")?;
        }
        let notes = self.legend().into_iter().chain(self.notes.lines());
        notes
            .into_iter()
            .try_for_each(|it| writeln!(out, "{}\n", without_markup(&it)))
    }

    fn write_table(&self, rows: &[&Row], out: &mut impl Write) -> io::Result<()> {
        let titles = self.figure_titles();
        let (figures, titles) = (titles.len(), titles.join(" | "));
        writeln!(out, "| Verdict | Benchmark | Event | {titles} |")?;
        writeln!(out, "|---|---|---|{}", "--:|".repeat(figures))?;
        let line = |row: &&Row| {
            let figures = without_markup(&row.figures()[..figures].join(" | "));
            let (verdict, event) = (bold_if_bad(row.verdict), code_span(&row.label()));
            format!("| {verdict} | {} | {event} | {figures} |", name(row))
        };
        write_within(
            out,
            TABLE_BYTES,
            &rows.iter().map(line).collect::<Vec<_>>(),
            "row",
        )?;
        writeln!(out)
    }
}
