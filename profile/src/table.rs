//! Columns of text that fit a terminal.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::text::{fit, printable, wrap};

/// What the output can show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// Columns, where there is a limit.
    pub width: Option<usize>,
    pub color: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Paint {
    #[default]
    Plain,
    Bold,
    Dim,
    Hot,
    Warm,
    Good,
    Kernel,
}

impl Paint {
    pub fn for_share(percent: f64) -> Self {
        match percent {
            10.0.. => Self::Hot,
            2.0.. => Self::Warm,
            _ => Self::Plain,
        }
    }
}

impl Style {
    pub(crate) fn paint(self, paint: Paint, text: &str) -> String {
        let code = match paint {
            _ if !self.color || text.is_empty() => return text.to_owned(),
            Paint::Plain => return text.to_owned(),
            Paint::Bold => 1,
            Paint::Dim => 2,
            Paint::Hot => 31,
            Paint::Good => 32,
            Paint::Warm => 33,
            Paint::Kernel => 36,
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }

    /// Writes a sentence, broken between words to fit.
    pub(crate) fn line(self, out: &mut impl Write, paint: Paint, text: &str) -> io::Result<()> {
        wrap(&printable(text), self.width.unwrap_or(usize::MAX))
            .iter()
            .try_for_each(|line| writeln!(out, "{}", self.paint(paint, line)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Column {
    /// Right-aligned and never shortened.
    Number,
    /// Left-aligned and never shortened.
    Word,
    /// Left-aligned, and shortened to fit. Its share of the room goes by its weight.
    Text { weight: usize },
}

#[derive(Clone, Default)]
pub(crate) struct Cell {
    /// Drawn before the text and never shortened, such as a tree's branches.
    lead: String,
    text: String,
    paint: Paint,
}

impl Cell {
    pub fn new(text: impl AsRef<str>, paint: Paint) -> Self {
        Self {
            lead: String::new(),
            text: printable(text.as_ref()).into_owned(),
            paint,
        }
    }

    pub fn plain(text: impl AsRef<str>) -> Self {
        Self::new(text, Paint::Plain)
    }

    pub fn share(percent: f64) -> Self {
        Self::new(format!("{percent:.2}%"), Paint::for_share(percent))
    }

    /// A function's name, marked if it is the kernel's.
    pub fn function(name: &str, kernel: bool) -> Self {
        if kernel {
            Self::new(format!("{name} [k]"), Paint::Kernel)
        } else {
            Self::plain(name)
        }
    }

    pub fn after(self, lead: String) -> Self {
        Self { lead, ..self }
    }
}

pub(crate) struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(columns: &[(&str, Column)]) -> Self {
        let titles = columns
            .iter()
            .map(|(title, _)| Cell::new(title, Paint::Bold))
            .collect();
        Self {
            columns: columns.iter().map(|&(_, column)| column).collect(),
            rows: vec![titles],
        }
    }

    pub fn push(&mut self, row: Vec<Cell>) {
        self.rows.push(row);
    }

    pub fn drop_column_if(&mut self, is_unwanted: bool, title: &str) {
        let found = self.rows[0].iter().position(|cell| cell.text == title);
        if let Some(index) = found.filter(|_| is_unwanted) {
            self.columns.remove(index);
            self.rows.iter_mut().for_each(|row| drop(row.remove(index)));
        }
    }

    fn widths(&self, limit: Option<usize>) -> Vec<usize> {
        const GAP: usize = 2;
        const NARROWEST: usize = 4;
        let mut widths = vec![0; self.columns.len()];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = (cell.lead.width() + cell.text.width()).max(*width);
            }
        }
        let needed = widths.iter().map(|width| width + GAP).sum::<usize>() - GAP;
        for _ in limit.unwrap_or(needed)..needed {
            let roomiest = (widths.iter_mut().zip(&self.columns))
                .filter_map(|(width, column)| match column {
                    Column::Text { weight } if *width > NARROWEST => Some((*width / weight, width)),
                    _ => None,
                })
                .max_by_key(|(room, _)| *room);
            let Some((_, width)) = roomiest else { break };
            *width -= 1;
        }
        widths
    }

    pub fn write(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        /// Without a limit, one huge name must not pad every other row.
        const MOST_PADDING: usize = 56;
        let widths = self.widths(style.width);
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, &width), &column) in row.iter().zip(&widths).zip(&self.columns) {
                let lead = fit(&cell.lead, width);
                let room = width.saturating_sub(lead.width());
                let text = fit(&cell.text, room);
                let padded = if style.width.is_some() {
                    width
                } else {
                    width.min(MOST_PADDING)
                };
                let padding = " ".repeat(padded.saturating_sub(lead.width() + text.width()));
                let text = style.paint(Paint::Dim, &lead) + &style.paint(cell.paint, &text);
                line.extend(if column == Column::Number {
                    [&*padding, &text, "  "]
                } else {
                    [&*text, &padding, "  "]
                });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
