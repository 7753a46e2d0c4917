//! The counts as tables for people.

use std::cmp::Reverse;

use pmu::Source;
use profile::text::{grouped, printable};
use profile::{Clock, Host};

use super::column::Column;
use super::counts::{Counts, EXITS, Interval, TIMES};
use super::processes::Process;
use super::ratios;
use super::summary::Summary;

/// Intervals are printed as they come, so their widths are fixed in advance.
const COUNT_WIDTH: usize = 15;
const NARROW_WIDTH: usize = 9;

type Row = Vec<String>;

fn cell(count: Option<u64>) -> String {
    count.map_or_else(|| "unknown".into(), grouped)
}

fn milliseconds(ns: u64) -> String {
    format!("{}.{}", grouped(ns / 1_000_000), ns / 100_000 % 10)
}

/// Every cell but a row's last is aligned right.
fn table(rows: &[Row]) -> String {
    let width = |at: usize| rows.iter().map(|row| row[at].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, |row| row.len() - 1))
        .map(width)
        .collect();
    let line = |row: &Row| {
        let cells = row.iter().zip(widths.iter().chain([&0]));
        let line: String = cells
            .map(|(cell, width)| format!("  {cell:>width$}"))
            .collect();
        format!("{}\n", line.trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn summary(summary: &Summary) -> String {
    let clock = match (summary.host, summary.clock) {
        (Host::Kvm, _) => "",
        (Host::Deterministic, _) => " of deterministic time (1 ns is one emulated instruction)",
        (_, Clock::Instructions) => " of instruction time (1 ns is one emulated instruction)",
        (_, Clock::Wall) => " of emulated time",
    };
    let seconds = summary.elapsed_ns as f64 / 1e9;
    let mut text = format!(
        "\nThe whole guest, over {seconds:.3} s{clock}:\n\n{}",
        table(&totals(summary))
    );
    if summary.per_process {
        text += "\nEach process, alone and (+) with its descendants:\n\n";
        text += &table(&processes(&summary.processes, summary.columns));
    }
    if let Some(simulation) = summary.simulation {
        text += &format!("\n{}\n", simulation.describe().join("\n"));
    }
    text
}

fn totals(summary: &Summary) -> Vec<Row> {
    let total = Counts::sum(&summary.cpus);
    let count_of = |name: &str| {
        let column = summary.columns.iter().position(|it| it.name == name)?;
        total.events[column]
    };
    let name_width = summary
        .columns
        .iter()
        .map(|it| it.name.len())
        .max()
        .unwrap_or(0);
    let mut shown = vec![total.clone()];
    let mut rows = Vec::new();
    if summary.per_cpu {
        shown.extend_from_slice(&summary.cpus);
        let cpus = (0..summary.cpus.len()).map(|cpu| format!("cpu {cpu}"));
        rows.push(
            ["total".into()]
                .into_iter()
                .chain(cpus)
                .chain([String::new()])
                .collect(),
        );
    }
    let mut row = |label: String, value: &dyn Fn(&Counts) -> String| {
        rows.push(shown.iter().map(value).chain([label]).collect());
    };
    for (index, column) in summary.columns.iter().enumerate() {
        let mut label = column.name.clone();
        if column.unit == Source::TaskClock.unit() {
            label += " (ns)";
        }
        if let Some(share) = summary.coverage.get(index).filter(|&&share| share < 0.9995) {
            label += &format!(" (scaled up from {:.1}% of the time)", share * 100.0);
        }
        let is_simulated = column.source == Source::Simulated.name();
        let mut remarks = ratios::describe(&column.name, count_of);
        remarks.splice(..0, is_simulated.then(|| "simulated".into()));
        if !remarks.is_empty() {
            label = format!("{label:<name_width$}  # {}", remarks.join(", "));
        }
        row(label, &|counts| cell(counts.events[index]));
    }
    for (index, name) in TIMES.iter().enumerate() {
        row(format!("ms {name}"), &|counts| {
            milliseconds(counts.times_ns[index])
        });
    }
    for (index, name) in EXITS.iter().enumerate() {
        row(format!("exits: {}", name.replace('_', " ")), &|counts| {
            grouped(counts.exits[index])
        });
    }
    row("PMIs".into(), &|counts| grouped(counts.pmis));
    rows
}

fn processes(processes: &[Process], columns: &[Column]) -> Vec<Row> {
    let headings = columns
        .iter()
        .flat_map(|column| [column.name.clone(), "+".into()]);
    let mut rows = vec![
        headings
            .chain(["pid", "parent", "name"].map(String::from))
            .collect(),
    ];
    let mut costliest_first: Vec<_> = processes.iter().collect();
    costliest_first.sort_by_key(|process| Reverse(process.total.first().copied()));
    rows.extend(costliest_first.into_iter().map(|process| {
        let counts = process
            .own
            .iter()
            .zip(&process.total)
            .flat_map(|(&own, &total)| [own, total]);
        // The guest chose the name.
        let name = printable(&process.name).into_owned();
        counts
            .map(cell)
            .chain([
                process.pid.to_string(),
                process.parent_pid.to_string(),
                name,
            ])
            .collect()
    }));
    rows
}

pub fn interval(
    interval: &Interval,
    columns: &[Column],
    per_cpu: bool,
    with_heading: bool,
) -> String {
    let narrow = |name: String| (name, NARROW_WIDTH);
    let headings: Vec<_> = [("time".into(), NARROW_WIDTH), ("cpu".into(), 0)]
        .into_iter()
        .chain(columns.iter().map(|column| match column.source {
            "guest-kernel" => narrow(column.name.clone()),
            _ => (column.name.clone(), COUNT_WIDTH),
        }))
        .chain(TIMES.map(|name| narrow(format!("{name} ms"))))
        .chain(["exits", "PMIs"].map(|name| narrow(name.into())))
        .collect();
    let line = |row: Row| {
        let widths = headings.iter().map(|(name, width)| name.len().max(*width));
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:>width$}"));
        cells.collect::<Vec<_>>().join(" ") + "\n"
    };
    let row = |cpu: String, counts: &Counts| {
        [format!("{:.3}", interval.end_ns as f64 / 1e9), cpu]
            .into_iter()
            .chain(counts.events.iter().copied().map(cell))
            .chain(counts.times_ns.map(milliseconds))
            .chain([counts.exits.iter().sum(), counts.pmis].map(grouped))
            .collect()
    };

    let mut rows: Vec<Row> = Vec::new();
    rows.extend(with_heading.then(|| headings.iter().map(|(name, _)| name.clone()).collect()));
    match per_cpu {
        true => rows.extend(
            interval
                .cpus
                .iter()
                .enumerate()
                .map(|(cpu, it)| row(cpu.to_string(), it)),
        ),
        false => rows.push(row("all".into(), &Counts::sum(&interval.cpus))),
    }
    rows.into_iter().map(line).collect()
}
