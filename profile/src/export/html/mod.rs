//! One web page that holds a profile and the code to explore it.

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::write::ZlibEncoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::analysis::callers::NamedCallers;
use crate::analysis::paths::Paths;
use crate::format::facts::MarkKind;
use crate::format::language::Language;
use crate::read::{Recording, file_name};
use crate::regions::regions;
use crate::text::{command_line, printable};

const BODY: &str = include_str!("body.html");
const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("profile.js"),
    include_str!("flame.js"),
    include_str!("timeline.js"),
    include_str!("page.js"),
);

/// A typed array for the page: little-endian, deflated and in base64.
fn column<const N: usize>(values: impl Iterator<Item = [u8; N]>) -> io::Result<String> {
    let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&values.flatten().collect::<Vec<_>>())?;
    Ok(BASE64_STANDARD.encode(encoder.finish()?))
}

fn marks(recording: &Recording) -> Vec<Value> {
    let regions = regions(recording).into_iter().flat_map(|(name, region)| {
        region.spans.into_values().flatten().map(move |span| {
            (
                printable(name),
                span.start,
                span.end.min(recording.duration_ns()),
            )
        })
    });
    let instants = recording.marks.iter().filter_map(|mark| {
        let text = match &mark.kind {
            MarkKind::Note { text } => text,
            MarkKind::Pause => "sampling paused",
            MarkKind::Resume => "sampling resumed",
            MarkKind::Begin { .. } | MarkKind::End { .. } => return None,
        };
        Some((printable(text), mark.time_ns, mark.time_ns))
    });
    regions
        .chain(instants)
        .map(|(text, start, end)| json!({"text": text, "start": start, "end": end}))
        .collect()
}

fn data(recording: &Recording) -> io::Result<Value> {
    let (header, samples) = (&recording.header, &recording.samples);
    let text = |id| printable(recording.text(id));
    let mut paths = Paths::new();
    let sample_paths = column(
        samples
            .iter()
            .map(|sample| paths.of(recording, sample.stack).to_le_bytes()),
    )?;
    let mut last_ns = 0;
    let steps = samples
        .iter()
        .map(|sample| sample.time_ns - std::mem::replace(&mut last_ns, sample.time_ns));

    let callers = NamedCallers::of(recording);
    let symbols = recording.symbols.iter().map(|symbol| {
        let module = printable(file_name(recording.text(symbol.module)));
        let native = if symbol.kernel { "kernel" } else { "user" };
        let kind = symbol.language().map_or(native, Language::name);
        let name = callers.label(recording.text(symbol.module), recording.label(symbol));
        json!({"name": printable(&name), "module": module, "kind": kind})
    });
    let threads = recording.threads.iter().map(|thread| {
        let (name, process) = (text(thread.name), text(thread.process_name));
        json!({"name": name, "tid": thread.task.tid, "process": format!("{process} ({})", thread.task.pid)})
    });
    let events = recording.sampled_events().into_iter().map(|id| {
        let event = recording.event(id);
        let (measure, notes) = (recording.measure(id), recording.notes(&[id]).lines());
        json!({"id": id, "name": printable(&event.name), "measure": measure, "notes": notes})
    });
    let languages = (recording.languages().into_iter())
        .map(|language| json!({"kind": language.name(), "title": language.title()}));
    let unfinished = if recording.is_finished() {
        ""
    } else {
        " · unfinished recording"
    };
    Ok(json!({
        "command": command_line(&header.command),
        "facts": format!("Linux {} · {}{unfinished}", printable(&header.kernel), recording.describe_host()),
        "timeNote": recording.clock.time_note(),
        "duration": recording.duration_ns().max(samples.last().map_or(0, |sample| sample.time_ns)).saturating_add(1),
        "events": events.collect::<Vec<_>>(),
        "symbols": symbols.collect::<Vec<_>>(),
        "languages": languages.collect::<Vec<_>>(),
        "threads": threads.collect::<Vec<_>>(),
        "marks": marks(recording),
        "pathParent": column(paths.steps.iter().map(|step| step.parent.to_le_bytes()))?,
        "pathSymbol": column(paths.steps.iter().map(|step| step.symbol.to_le_bytes()))?,
        "samplePath": sample_paths,
        "sampleStep": column(steps.map(|step| (step as f64).to_le_bytes()))?,
        "sampleWeight": column(samples.iter().map(|sample| (sample.weight as f64).to_le_bytes()))?,
        "sampleThread": column(samples.iter().map(|sample| sample.thread.to_le_bytes()))?,
        "sampleEvent": column(samples.iter().map(|sample| sample.event.to_le_bytes()))?,
        "sampleMode": column(samples.iter().map(|sample| [sample.mode as u8]))?,
    }))
}

pub(super) fn write(recording: &Recording, out: &mut impl Write) -> io::Result<()> {
    // Without `<`, no text from the guest can end the element that holds it.
    let data = data(recording)?.to_string().replace('<', r"\u003c");
    let script_hash = BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
    let policy = format!(
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{script_hash}'"
    );
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,">
<title>vmprof</title>
<style>{STYLE}</style>
{BODY}<script id="data" type="application/json">{data}</script>
<script>{SCRIPT}</script>
</html>
"#
    )
}
