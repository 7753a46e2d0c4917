//! A report as text.

use std::io::{self, Write};

use super::keyed;
use super::sections::{Rows, Section};
use super::side_by_side::JoinedRow;
use super::unnamed::write_unnamed;
use super::{Grouping, Report, Row, Subject, View};
use crate::analysis::callers::NamedCallers;
use crate::read::file_name;
use crate::table::{Cell, Column, Paint, Style, Table};
use crate::text::{counted, grouped, listing, nonzero_percent};

/// Above a table of functions.
const MOST_THREADS: usize = 12;
const NAME: Column = Column::Text { weight: 3 };
const DETAIL: Column = Column::Text { weight: 1 };

impl Report<'_> {
    pub fn write_text(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        self.write_text_with_packages(out, style, |_| None)
    }

    /// `debug_package` names the package with the debug information of the file at a path.
    pub fn write_text_with_packages(
        &self,
        out: &mut impl Write,
        style: Style,
        debug_package: impl Fn(&str) -> Option<String>,
    ) -> io::Result<()> {
        self.write_tables(out, style, &NamedCallers::of(self.recording))?;
        write_unnamed(self.recording, out, style, debug_package)
    }

    fn write_tables(
        &self,
        out: &mut impl Write,
        style: Style,
        callers: &NamedCallers,
    ) -> io::Result<()> {
        if let (Some(rows), View::Flat(grouping)) = (&self.side_by_side, &self.view) {
            return self.write_side_by_side(rows, *grouping, callers, out, style);
        }
        for (index, section) in self.events.iter().enumerate() {
            if index > 0 {
                writeln!(out)?;
            }
            if section.samples == 0 {
                style.line(out, Paint::Plain, &self.recording.explain_no_samples())?;
                return self.recording.notes(&[]).write(out, style);
            }
            write_heading(self, section, out, style)?;
            if index == 0 {
                self.write_notes(out, style)?;
            }
            writeln!(out)?;
            self.write_threads(section, out, style)?;
            let mut table = match (&section.rows, &self.view) {
                (Rows::Keyed(rows), _) => keyed::table(rows, &self.layout.keys),
                (Rows::Plain(rows), &View::Flat(grouping)) => flat_table(rows, grouping, callers),
                (Rows::Plain(rows), _) => tree_table(rows, callers, style),
            };
            if matches!(self.view, View::Flat(_)) {
                table.drop_column_if(self.layout.hides_totals, "Total");
            } else {
                table.drop_column_if(!self.layout.counts_samples, "Samples");
            }
            table.write(out, style)?;
            self.write_hidden_rows(section.hidden_rows, out, style)?;
        }
        Ok(())
    }

    fn write_notes(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        let recording = self.recording;
        self.notes.write(out, style)?;
        if !recording.charges_askers {
            return Ok(());
        }
        let has = |event: &str| self.events.iter().any(|it| it.event == event);
        let more = [
            (
                self.events.iter().any(|it| it.threads.is_some()),
                " --by wait says what each waits for.",
            ),
            (
                !recording.wakers.is_empty(),
                " --by waker says who ends the waits.",
            ),
            (has("page-faults"), " --by mapping says which memory."),
            (has("syscalls"), " --by syscall says which calls."),
        ];
        let more: String = more.iter().filter(|it| it.0).map(|it| it.1).collect();
        let what = if recording.header.wall {
            "A wait"
        } else {
            "An event"
        };
        let note = format!(
            "{what} counts for your function that led to it; --tree has whole stacks.{more}"
        );
        style.line(out, Paint::Dim, &note)
    }

    fn write_threads(
        &self,
        section: &Section<'_>,
        out: &mut impl Write,
        style: Style,
    ) -> io::Result<()> {
        let most = match self.view {
            View::Flat(Grouping::Thread) => self.layout.most_rows,
            _ => Some(MOST_THREADS),
        };
        (section.threads.iter()).try_for_each(|it| it.write(out, style, most))
    }

    fn write_side_by_side(
        &self,
        rows: &[JoinedRow<'_>],
        grouping: Grouping,
        callers: &NamedCallers,
        out: &mut impl Write,
        style: Style,
    ) -> io::Result<()> {
        for section in &self.events {
            write_heading(self, section, out, style)?;
        }
        self.write_notes(out, style)?;
        let ids: Vec<_> = self.events.iter().map(|section| section.id).collect();
        let has_rate: Vec<_> = (ids.iter())
            .map(|&id| self.recording.instructions_for(id, &ids).is_some())
            .collect();
        let rates = if has_rate.contains(&true) {
            " MPKI is misses per thousand instructions, and ~ rests on few samples."
        } else if ids.iter().any(|&id| self.recording.counts_misses(id)) {
            " For misses per thousand instructions, record instructions too, with the same :u or :k."
        } else {
            ""
        };
        let key =
            format!("Shares are each row's own; -e EVENT shows one event with totals.{rates}");
        style.line(out, Paint::Dim, &key)?;
        writeln!(out)?;
        (self.events.iter()).try_for_each(|it| self.write_threads(it, out, style))?;

        let mut columns = Vec::new();
        for (section, &has_rate) in self.events.iter().zip(&has_rate) {
            columns.push((section.event, Column::Number));
            columns.extend(has_rate.then_some(("MPKI", Column::Number)));
        }
        let mut table = Table::new(&[&columns, subject_columns(grouping)].concat());
        for row in rows {
            let mut cells = Vec::new();
            for (part, &has_rate) in row.events.iter().zip(&has_rate) {
                let rate = part.per_thousand_instructions.map(|rate| rate.to_string());
                cells.push(Cell::share(part.self_percent));
                cells.extend(has_rate.then(|| Cell::plain(rate.unwrap_or_default())));
            }
            cells.extend(subject_cells(
                &row.subject,
                callers,
                grouping == Grouping::Line,
            ));
            table.push(cells);
        }
        table.write(out, style)?;
        self.write_hidden_rows(self.hidden_joined_rows, out, style)
    }

    fn write_hidden_rows(
        &self,
        count: usize,
        out: &mut impl Write,
        style: Style,
    ) -> io::Result<()> {
        if count == 0 {
            return Ok(());
        }
        let rows = counted(count as u64, "smaller row");
        let advice = match (self.layout.most_rows, self.layout.min_percent > 0.0) {
            (None, _) => "--min-percent 0 shows all",
            (Some(_), false) => "a higher --limit shows more",
            (Some(_), true) => "see --limit and --min-percent",
        };
        style.line(out, Paint::Dim, &format!("{rows} left out; {advice}"))
    }
}

fn write_heading(
    report: &Report<'_>,
    section: &Section<'_>,
    out: &mut impl Write,
    style: Style,
) -> io::Result<()> {
    let title = report.recording.heading_of(section.id, section.samples);
    style.line(out, Paint::Bold, &title)?;
    style.line(out, Paint::Plain, &section.quality.describe_modes())?;
    let incomplete = &section.quality.incomplete;
    if !incomplete.is_empty() {
        let share: f64 = incomplete.iter().map(|group| group.percent).sum();
        let groups = listing(incomplete.iter().map(ToString::to_string), 3);
        style.line(
            out,
            Paint::Plain,
            &format!(
                "{} of stacks are incomplete: {groups}",
                nonzero_percent(share)
            ),
        )?;
    }
    Ok(())
}

fn subject_cells(subject: &Subject, callers: &NamedCallers, with_line: bool) -> Vec<Cell> {
    let number = |number: &u32| Cell::plain(number.to_string());
    match &subject.clone().with_caller(callers) {
        Subject::Function {
            symbol,
            module,
            kernel,
            inlined,
            file,
            line,
        } => {
            let name = if *inlined {
                &format!("{symbol} (inlined)")
            } else {
                symbol
            };
            let mut cells = vec![
                Cell::function(name, *kernel),
                Cell::new(file_name(module), Paint::Dim),
            ];
            if with_line {
                let place = file
                    .as_ref()
                    .zip(*line)
                    .map(|(file, line)| format!("{}:{line}", file_name(file)));
                cells.insert(0, Cell::plain(place.as_deref().unwrap_or("?")));
            }
            cells
        }
        Subject::Module { module } => vec![Cell::plain(module)],
        Subject::Process { pid, process } => vec![number(pid), Cell::plain(process)],
        Subject::Thread {
            pid,
            tid,
            process,
            thread,
        } => {
            vec![
                number(tid),
                Cell::plain(thread),
                number(pid),
                Cell::plain(process),
            ]
        }
        Subject::Cpu { cpu } => vec![number(&u32::from(*cpu))],
    }
}

fn subject_columns(grouping: Grouping) -> &'static [(&'static str, Column)] {
    use Column::Number;
    match grouping {
        Grouping::Symbol => &[("Symbol", NAME), ("Module", DETAIL)],
        Grouping::Line => &[("Line", NAME), ("Symbol", NAME), ("Module", DETAIL)],
        Grouping::Module => &[("Module", NAME)],
        Grouping::Process => &[("Pid", Number), ("Process", NAME)],
        Grouping::Thread => &[
            ("Tid", Number),
            ("Thread", NAME),
            ("Pid", Number),
            ("Process", NAME),
        ],
        Grouping::Cpu => &[("vCPU", Number)],
    }
}

fn flat_table(rows: &[Row], grouping: Grouping, callers: &NamedCallers) -> Table {
    let titles = match grouping {
        Grouping::Symbol | Grouping::Line | Grouping::Module => ["Self", "Total", "Samples"],
        Grouping::Process | Grouping::Thread | Grouping::Cpu => ["Share", "In kernel", "Samples"],
    };
    let numbers = titles.map(|title| (title, Column::Number));
    let mut table = Table::new(&[&numbers, subject_columns(grouping)].concat());
    for row in rows {
        let second = Cell::plain(format!(
            "{:.2}%",
            row.kernel_percent.unwrap_or(row.total_percent)
        ));
        let mut cells = vec![
            Cell::share(row.self_percent),
            second,
            Cell::plain(grouped(row.self_samples)),
        ];
        cells.extend(subject_cells(
            &row.subject,
            callers,
            grouping == Grouping::Line,
        ));
        table.push(cells);
    }
    table
}

/// Only a fork indents, so that long chains of calls stay on the screen.
fn tree_table(rows: &[Row], callers: &NamedCallers, style: Style) -> Table {
    let depth = |row: &Row| row.depth.unwrap_or(0);
    let mut has_next_sibling = vec![false; rows.len()];
    let mut seen_at_depth = Vec::new();
    for (row, has_next) in rows.iter().zip(&mut has_next_sibling).rev() {
        seen_at_depth.resize(depth(row) + 1, false);
        *has_next = std::mem::replace(&mut seen_at_depth[depth(row)], true);
    }

    let most_guides = style.width.map_or(usize::MAX, |width| width / 8);
    let numbers = ["Total", "Self", "Samples"].map(|title| (title, Column::Number));
    let mut table = Table::new(&[&numbers, subject_columns(Grouping::Symbol)].concat());
    let mut guides: Vec<&str> = Vec::new();
    // How many guides there are beneath each row on the current path.
    let mut guides_beneath: Vec<usize> = Vec::new();
    for (row, &has_next) in rows.iter().zip(&has_next_sibling) {
        let has_previous = guides_beneath.len() > depth(row);
        guides_beneath.truncate(depth(row));
        guides.truncate(guides_beneath.last().copied().unwrap_or(0));
        let mut lead = guides[guides.len().saturating_sub(most_guides)..].concat();
        if has_next || has_previous {
            lead.push_str(if has_next { "├ " } else { "└ " });
            guides.push(if has_next { "│ " } else { "  " });
        }
        guides_beneath.push(guides.len());

        let own = if row.self_samples == 0 {
            Cell::default()
        } else {
            Cell::share(row.self_percent)
        };
        let total = Cell::plain(format!("{:.2}%", row.total_percent));
        let mut cells = vec![total, own, Cell::plain(grouped(row.total_samples))];
        let mut names = subject_cells(&row.subject, callers, false).into_iter();
        cells.extend(names.next().map(|name| name.after(lead)));
        cells.extend(names);
        table.push(cells);
    }
    table
}
