//! A gate's verdicts for a terminal.

use std::io::{self, Write};

use super::row::{Row, Verdict};
use super::verdicts::Gate;
use crate::table::{Cell, Column, Paint, Style, Table};

impl Verdict {
    fn paint(self) -> Paint {
        match self {
            Self::Fail | Self::Slower | Self::Gone | Self::Unresolved => Paint::Hot,
            Self::Noisy | Self::Removed | Self::New => Paint::Warm,
            Self::Pass | Self::Faster => Paint::Good,
            Self::Same | Self::Unjudged => Paint::Dim,
        }
    }
}

fn explain(row: &Row, out: &mut impl Write, style: Style) -> io::Result<()> {
    let lines = row.has_grown().then(|| row.explanation(str::to_owned));
    (lines.iter().flatten()).try_for_each(|it| style.line(out, Paint::Plain, &format!("  {it}")))
}

impl Gate {
    pub fn write_text(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        if self.is_by_region() {
            self.write_regions(out, style)?;
        } else {
            for row in &self.rows {
                let event = self
                    .has_several_events()
                    .then(|| format!(" of {}", row.event));
                let (word, event) = (row.verdict.word(), event.unwrap_or_default());
                style.line(
                    out,
                    row.verdict.paint(),
                    &format!("{word} {}{event}", row.sentence()),
                )?;
                explain(row, out, style)?;
            }
        }
        for it in &self.budgets {
            let line = format!("{} {}", it.verdict.word(), it.sentence(str::to_owned));
            style.line(out, it.verdict.paint(), &line)?;
        }
        (self.legend().iter()).try_for_each(|line| style.line(out, Paint::Plain, line))?;
        self.notes.write(out, style)
    }

    fn write_regions(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        let titles = self.figure_titles();
        let mut columns = vec![("Verdict", Column::Word)];
        columns.extend(titles.iter().map(|&it| (it, Column::Number)));
        columns.extend([
            ("Event", Column::Text { weight: 1 }),
            ("Region", Column::Text { weight: 2 }),
        ]);
        let (mut table, rows) = (Table::new(&columns), self.sorted_rows());
        for row in &rows {
            let mut cells = vec![Cell::new(row.verdict.word(), row.verdict.paint())];
            cells.extend(row.figures().iter().take(titles.len()).map(Cell::plain));
            cells.extend(
                [&row.label()]
                    .into_iter()
                    .chain(&row.region)
                    .map(Cell::plain),
            );
            table.push(cells);
        }
        style.line(out, Paint::Bold, &self.headline())?;
        writeln!(out)?;
        table.write(out, style)?;
        for row in rows.into_iter().filter(|row| row.has_grown()) {
            writeln!(out)?;
            let region = row.region.as_deref().unwrap_or_default();
            style.line(out, Paint::Bold, &format!("{region}, {}:", row.label()))?;
            explain(row, out, style)?;
        }
        writeln!(out)
    }
}
