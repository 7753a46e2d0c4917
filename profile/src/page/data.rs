//! Gathers what a page shows.

use serde_json::{Value, json};

use super::calls::Calls;
use super::code::instructions;
use super::column::{column, indexes, packed};
use super::marks::{instants, page_regions};
use super::run::{Contrast, Run};
use super::sources::Sources;
use super::threads::Threads;
use crate::analysis::measure::Measure;
use crate::read::Frames;
use crate::text::{command_line, printable};

/// `first` leads. Those that a recording has already lost are not on offer, and a comparison has chosen.
fn frames_on_offer(runs: &[Run<'_>], first: Frames) -> Vec<(&'static str, Frames)> {
    let recording = runs[0].recording;
    if runs.len() > 1 || !recording.has_scripts() || recording.kept_frames != Frames::All {
        return vec![("", Frames::All)];
    }
    let mut all = [
        ("mixed", Frames::Mixed),
        ("all", Frames::All),
        ("native", Frames::Native),
    ];
    all.sort_by_key(|(_, frames)| *frames != first);
    all.into()
}

/// Each run's events. A sample's series is its index here.
fn series(runs: &[Run<'_>], contrast: Option<&Contrast<'_>>) -> Vec<Value> {
    let of_run = |(index, run): (usize, &Run<'_>)| {
        let describe = |&event: &u16| {
            let recording = run.recording;
            let instructions = recording.instructions_for(event, &run.events);
            let measure = contrast.map_or_else(|| recording.measure(event), |it| it.measure);
            json!({
                "name": printable(&recording.event(event).name),
                "run": index,
                "unit": match measure {
                    Measure::Mixed if contrast.is_some() => Measure::Time,
                    Measure::Mixed => Measure::Instructions,
                    measure => measure,
                },
                "notes": contrast.map_or_else(|| recording.export_notes(&[event]), |it| it.notes.clone()),
                "perThousandOf": run.events.iter().position(|&it| Some(it) == instructions),
            })
        };
        run.events.iter().map(describe).collect::<Vec<_>>()
    };
    runs.iter().enumerate().flat_map(of_run).collect()
}

fn samples(runs: &[Run<'_>], threads: &Threads, rows: Vec<Option<usize>>) -> Value {
    let all = || {
        (runs.iter().enumerate()).flat_map(|it| it.1.samples.iter().map(move |sample| (it, sample)))
    };
    let mut last_ns = 0.0;
    let steps = all().map(|(_, sample)| {
        let time_ns = sample.time_ns as f64;
        time_ns - std::mem::replace(&mut last_ns, time_ns)
    });
    // Only a lone run has several events.
    let series = all()
        .map(|((index, run), it)| index + run.events.partition_point(|&event| event < it.event));
    let waits = runs[0].recording.waits();
    let wait = |((_, run), it): ((_, &Run<'_>), &&_)| {
        let wait = run.recording.wait_of(it)?;
        waits.iter().position(|&known| known == wait)
    };
    let rows = rows.into_iter().chain(std::iter::repeat(None));
    json!({
        "step": column(steps.map(f64::to_le_bytes)),
        "weight": column(all().map(|((_, run), it)| (it.weight as f64 * run.scale).to_le_bytes())),
        "series": indexes(series),
        "mode": column(all().map(|(_, sample)| [sample.mode as u8])),
        "wait": indexes(all().map(wait)),
        "thread": indexes(threads.of_sample.iter().copied()),
        "codeRow": indexes(rows.take(threads.of_sample.len())),
    })
}

/// The page starts with `frames`, unless it is a comparison, which has chosen its own.
pub(super) fn gather(
    runs: &[Run<'_>],
    contrast: Option<&Contrast<'_>>,
    frames: Frames,
) -> (Value, Sources) {
    let recording = runs[0].recording;
    let mut sources = Sources::new(recording);
    let calls = Calls::new(runs, contrast, &mut sources);
    let code = instructions(&runs[0], &calls.function_ids, &mut sources);
    let threads = Threads::new(runs);
    let stacks = (frames_on_offer(runs, frames).into_iter())
        .map(|(name, frames)| json!({"frames": name, "tree": calls.stacks(runs, frames)}));
    let languages = (recording.languages().into_iter())
        .map(|language| json!({"kind": language.name(), "title": language.title()}));
    let end_of = |run: &Run<'_>| {
        let last_ns = run.samples.last().map_or(0, |sample| sample.time_ns);
        run.recording.duration_ns().max(last_ns)
    };
    let end_ns = runs.iter().map(end_of).max().unwrap_or(0).saturating_add(1);
    let (regions, scopes) = page_regions(runs, &threads, end_ns);
    let is_finished = runs.iter().all(|run| run.recording.is_finished());
    let data = json!({
        "command": command_line(&recording.header.command),
        "facts": format!(
            "Linux {} · {}{}",
            printable(&recording.header.kernel),
            recording.describe_host(),
            if is_finished { "" } else { " · unfinished recording" },
        ),
        "timeNote": recording.clock.time_note(),
        "duration": end_ns,
        "comparison": contrast.map(|it| json!({"z": it.z, "driftPercent": it.drift_percent})),
        "series": series(runs, contrast),
        "waits": Vec::from_iter(recording.waits().into_iter().map(printable)),
        "languages": languages.collect::<Vec<_>>(),
        "functions": calls.functions(),
        "files": sources.paths(),
        "processes": threads.processes.all(),
        "threads": threads.threads.all(),
        "regions": regions,
        "scopes": scopes,
        "instants": instants(recording),
        "sites": calls.sites(),
        "stacks": stacks.collect::<Vec<_>>(),
        "samples": samples(runs, &threads, code.rows),
        "listings": packed(Value::from(code.listings).to_string().as_bytes()),
    });
    (data, sources)
}
