//! A script's function, with the share of each line.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::excerpt::lines_around;
use crate::analysis::Cost;
use crate::analysis::flat::{Share, shares};
use crate::analysis::lookup::{LookupError, MOST_CANDIDATES, find_shares};
use crate::read::{Call, Recording};
use crate::table::{Cell, Column, Paint, Style, Table};
use crate::text::{counted, listing, percent};

/// What one event cost in the function.
struct Costs {
    event: u16,
    whole: Share,
    /// `None` is for samples whose line is not known.
    lines: BTreeMap<Option<u32>, Share>,
}

impl Costs {
    fn new(recording: &Recording, event: u16, symbol: u32) -> Self {
        let is_its = |call: &Call| call.symbol == symbol;
        let whole = shares(recording, recording.samples_of(event), is_its).into_iter();
        let lines = shares(recording, recording.samples_of(event), |call| {
            is_its(call).then(|| call.line.map(|it| it.line))
        });
        Self {
            event,
            whole: (whole.filter_map(|(is_its, share)| is_its.then_some(share)))
                .next()
                .unwrap_or_default(),
            lines: (lines.into_iter())
                .filter_map(|(line, share)| Some((line?, share)))
                .collect(),
        }
    }

    fn cells(&self, line: Option<u32>) -> [Cell; 2] {
        let share = self.lines.get(&line).copied().unwrap_or_default();
        [share.own, share.total].map(|cost| match cost.samples {
            0 => Cell::default(),
            _ => Cell::share(percent(cost.weight, self.whole.total.weight)),
        })
    }
}

/// Self costs are those of the recording's [`Frames`](crate::Frames), so mix them first.
pub struct ScriptAnnotation<'a> {
    recording: &'a Recording,
    symbol: u32,
    costs: Vec<Costs>,
}

impl Recording {
    /// Whether `wanted` names a script's function, and no native one that has samples of its own.
    pub fn means_script(&self, wanted: &str) -> bool {
        let found = find_shares(self, wanted).unwrap_or_default();
        let (scripts, natives): (Vec<_>, Vec<_>) =
            (found.into_iter()).partition(|&(id, _)| self.symbol(id).language().is_some());
        !scripts.is_empty() && natives.iter().all(|(_, share)| share.own.samples == 0)
    }
}

impl<'a> ScriptAnnotation<'a> {
    /// `wanted` is a name, part of one, or `NAME (FILE)`.
    pub fn new(recording: &'a Recording, wanted: &str) -> Result<Self, LookupError> {
        let found = find_shares(recording, wanted)?.into_iter();
        let (scripts, natives): (Vec<_>, Vec<_>) =
            (found.map(|(id, _)| id)).partition(|&id| recording.symbol(id).language().is_some());
        let candidates = |ids: Vec<u32>| {
            let names = ids.into_iter().map(|id| {
                let symbol = recording.symbol(id);
                format!(
                    "{} ({})",
                    recording.label(symbol),
                    recording.text(symbol.module)
                )
            });
            listing(names, MOST_CANDIDATES)
        };
        let wanted = wanted.to_owned();
        match scripts[..] {
            [symbol] => Ok(Self {
                recording,
                symbol,
                costs: (recording.sampled_events().into_iter())
                    .map(|event| Costs::new(recording, event, symbol))
                    .collect(),
            }),
            [] => Err(LookupError::Unknown {
                wanted,
                candidates: candidates(natives),
            }),
            _ => Err(LookupError::Ambiguous {
                wanted,
                candidates: candidates(scripts),
            }),
        }
    }

    /// `source` gives a source file's text, if it can be had.
    pub fn write_text(
        &self,
        out: &mut impl Write,
        style: Style,
        whole: bool,
        source: impl Fn(&str) -> Option<String>,
    ) -> io::Result<()> {
        self.write_heading(out, style)?;
        let recording = self.recording;
        let text = source(recording.text(recording.symbol(self.symbol).module));
        let lines: Vec<_> = text.iter().flat_map(|text| text.lines()).collect();

        let mut columns =
            [("Self", Column::Number), ("Total", Column::Number)].repeat(self.costs.len());
        let numbers = columns.len();
        columns.push(("Line", Column::Number));
        columns.extend(
            text.is_some()
                .then_some(("Source", Column::Text { weight: 1 })),
        );
        let mut table = Table::new(&columns);
        let mut previous = None;
        for line in self.shown(lines.len(), whole) {
            if text.is_some() && previous.zip(line).is_some_and(|(a, b)| b - a > 1) {
                let mut gap = vec![Cell::default(); columns.len()];
                gap[numbers] = Cell::new("…", Paint::Dim);
                table.push(gap);
            }
            previous = line;
            let mut cells: Vec<_> = self.costs.iter().flat_map(|it| it.cells(line)).collect();
            let number = line.map_or("?".to_owned(), |line| line.to_string());
            cells.push(Cell::new(number, Paint::Dim));
            let code = line.and_then(|line| lines.get((line as usize).wrapping_sub(1)));
            let code = code.map_or(String::new(), |it| it.trim_end().replace('\t', "    "));
            cells.extend(text.is_some().then(|| Cell::plain(code)));
            table.push(cells);
        }
        table.write(out, style)?;
        let key = "Shares are of the function's total, which includes its callees.";
        style.line(out, Paint::Dim, key)
    }

    fn write_heading(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        let recording = self.recording;
        let symbol = recording.symbol(self.symbol);
        let (name, file) = (recording.label(symbol), recording.text(symbol.module));
        style.line(out, Paint::Bold, &format!("{name} in {file}"))?;
        for &Costs { event, whole, .. } in &self.costs {
            let all = Cost::of(recording.samples_of(event)).weight;
            let [own, total] = [whole.own, whole.total].map(|cost| percent(cost.weight, all));
            let (name, samples) = (
                &recording.event(event).name,
                counted(whole.total.samples, "sample"),
            );
            let line = format!("{name}: {samples}, {total:.2}% of the profile, {own:.2}% self");
            style.line(out, Paint::Plain, &line)?;
        }
        let notes = recording.notes(&recording.sampled_events());
        notes.write(out, style)?;
        writeln!(out)
    }

    /// The sampled lines, and those around them in a file of `length` lines.
    fn shown(&self, length: usize, whole: bool) -> BTreeSet<Option<u32>> {
        let mut shown: BTreeSet<_> = (self.costs.iter())
            .flat_map(|it| it.lines.keys().copied())
            .collect();
        let sampled: Vec<_> = shown.iter().flatten().copied().collect();
        shown.extend(lines_around(&sampled, length, whole).into_iter().map(Some));
        shown
    }
}
