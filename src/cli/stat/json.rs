//! The counts as one JSON object.

use serde_json::{Value, json};

use super::column::Column;
use super::counts::{Counts, EXITS, TIMES};
use super::summary::Summary;

pub fn summary(summary: &Summary) -> String {
    let Summary { columns, .. } = *summary;
    let by_cpu = |mut object: Value, cpus: &[Counts]| {
        object["total"] = counts(&Counts::sum(cpus), columns);
        if summary.per_cpu {
            object["cpus"] = cpus.iter().map(|cpu| counts(cpu, columns)).collect();
        }
        object
    };
    let event = |(index, column): (usize, &Column)| {
        let counted_share = summary.coverage.get(index).unwrap_or(&1.0);
        json!({"name": column.name, "unit": column.unit, "source": column.source, "counted_share": counted_share})
    };
    let head = json!({
        "host": summary.host,
        "clock": summary.clock,
        "simulation": summary.simulation,
        "kernel": summary.kernel,
        "command": summary.command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(),
        "exit_status": summary.exit_status,
        "duration_ns": summary.elapsed_ns,
        "events": columns.iter().enumerate().map(event).collect::<Value>(),
    });
    let mut object = by_cpu(head, &summary.cpus);
    if summary.has_intervals {
        let intervals = summary.intervals.iter();
        object["intervals"] = intervals
            .map(|it| by_cpu(json!({"end_ns": it.end_ns}), &it.cpus))
            .collect();
    }
    if summary.per_process {
        let processes = summary.processes.iter().map(|process| {
            json!({
                "pid": process.pid,
                "parent_pid": process.parent_pid,
                "name": process.name,
                "own": events(&process.own, columns),
                "total": events(&process.total, columns),
            })
        });
        object["processes"] = processes.collect();
    }
    format!("{object}\n")
}

fn counts(counts: &Counts, columns: &[Column]) -> Value {
    let mut object = json!({
        "events": events(&counts.events, columns),
        "exits": EXITS.into_iter().zip(counts.exits).collect::<Value>(),
        "pmis": counts.pmis,
    });
    for (name, ns) in TIMES.into_iter().zip(counts.times_ns) {
        object[format!("{name}_ns")] = ns.into();
    }
    object
}

fn events(values: &[Option<u64>], columns: &[Column]) -> Value {
    columns
        .iter()
        .map(|column| &column.name)
        .zip(values.iter().copied())
        .collect()
}
