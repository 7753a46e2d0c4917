//! `vmprof report --by region`: what each region cost, in all and in one iteration.

use std::io::{self, Write};

use serde::Serialize;

use crate::analysis::measure::Measure;
use crate::compare::side::Side;
use crate::format::facts::{Clock, Host, Unit};
use crate::notes::Notes;
use crate::read::Recording;
use crate::regions::{in_order, regions};
use crate::select::any_of;
use crate::table::{Cell, Column, Paint, Style, Table};
use crate::text::{counted, grouped, percent, precise};

const MOST_INDENTS: usize = 16;

#[derive(Serialize)]
struct RegionRow<'a> {
    region: &'a str,
    depth: usize,
    iterations: Option<u64>,
    /// The weight was read at the marks, not estimated from samples.
    exact: bool,
    weight: u64,
    kernel_weight: u64,
    per_iteration: f64,
    samples: u64,
}

#[derive(Serialize)]
struct EventRows<'a> {
    event: &'a str,
    unit: Unit,
    rows: Vec<RegionRow<'a>>,
    #[serde(skip)]
    measure: Measure,
    #[serde(skip)]
    source: &'static str,
}

#[derive(Serialize)]
pub struct RegionReport<'a> {
    host: Host,
    clock: Clock,
    #[serde(flatten)]
    notes: Notes,
    events: Vec<EventRows<'a>>,
}

impl<'a> RegionReport<'a> {
    /// Of the regions that `wanted` names, as [`crate::Selectors::regions`] does, or else of all.
    pub fn new(recording: &'a Recording, wanted: &[String]) -> Self {
        let all = regions(recording);
        let (mut regions, is_wanted) = (in_order(&all), any_of(wanted, all.keys().copied()));
        regions.retain(|(name, _)| wanted.is_empty() || is_wanted(name));
        let events = recording.measured_events();
        let rows_of = |&event: &u16| EventRows {
            event: &recording.event(event).name,
            unit: recording.event(event).unit,
            rows: (regions.iter())
                .map(|&(name, region)| {
                    RegionRow::new(
                        name,
                        region.depth,
                        &Side::of_region(recording, event, region),
                    )
                })
                .collect(),
            measure: recording.measure(event),
            source: recording.describe_source(event),
        };
        Self {
            host: recording.header.host,
            clock: recording.clock,
            notes: recording.notes(&events),
            events: events.iter().map(rows_of).collect(),
        }
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        crate::write_json(out, self)
    }

    pub fn write_text(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        let mut rows = self.events.iter().flat_map(|it| &it.rows).peekable();
        if rows.peek().is_none() {
            let advice = "No regions. Mark them with `vmprof-mark begin NAME` and `end NAME`, or a library for marks.";
            return style.line(out, Paint::Plain, advice);
        }
        self.events.iter().try_for_each(|it| it.write(out, style))?;
        let how = match rows.all(|row| row.exact) {
            true => "Costs were counted exactly at the marks.",
            false => "Costs marked ~ are estimated from samples.",
        };
        style.line(out, Paint::Plain, how)?;
        self.notes.write(out, style)
    }
}

impl<'a> RegionRow<'a> {
    fn new(region: &'a str, depth: usize, side: &Side<'_>) -> Self {
        let in_kernel = side.samples().filter(|it| it.mode == crate::Mode::Kernel);
        Self {
            region,
            depth,
            iterations: side.iterations,
            exact: side.exact.is_some(),
            weight: side.weight(),
            kernel_weight: (side.exact)
                .map_or_else(|| in_kernel.map(|it| it.weight).sum(), |it| it.kernel),
            per_iteration: side.total(),
            samples: side.all.samples,
        }
    }
}

impl EventRows<'_> {
    fn write(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        let regions = counted(self.rows.len() as u64, "region");
        style.line(
            out,
            Paint::Plain,
            &format!("{}: {regions} ({})", self.event, self.source),
        )?;
        let numbers = ["Per iteration", "Iterations", "Total", "Kernel", "Samples"];
        let mut columns = numbers.map(|it| (it, Column::Number)).to_vec();
        columns.push(("Region", Column::Text { weight: 1 }));
        let mut table = Table::new(&columns);
        for row in &self.rows {
            let cost = |cost: f64| match row.exact {
                true => precise(cost),
                false => format!("~{}", self.measure.figure(cost)),
            };
            let figures = [
                row.iterations
                    .map(|_| cost(row.per_iteration))
                    .unwrap_or_default(),
                row.iterations.map(grouped).unwrap_or_default(),
                cost(row.weight as f64),
                format!("{:.1}%", percent(row.kernel_weight, row.weight)),
                grouped(row.samples),
            ];
            let name = Cell::plain(row.region).after("  ".repeat(row.depth.min(MOST_INDENTS)));
            table.push(figures.iter().map(Cell::plain).chain([name]).collect());
        }
        writeln!(out)?;
        table.write(out, style)?;
        writeln!(out)
    }
}
