//! Recordings with known contents, through every view and into other people's tools.

mod blaming;
mod clocks;
mod comparing;
mod exports;
mod firefox_profiler;
mod format;
mod gating;
mod late_names;
mod layouts;
mod missed_ticks;
mod needs_browser;
mod reports;
mod scripts;
mod selecting;
mod shown;
mod simulated;
mod symbols;
mod unpaired_marks;
mod waits;

use std::collections::BTreeMap;

use profile::{Format, Grouping, Host, Info, MarkKind, Recording, Report, View};
use profile_harness::builder::{Builder, header};
use profile_harness::{browser, builder, every_view, framing, node_module, sh};
use serde_json::Value;

const MARKUP: &str = "</script><img src=x onerror=alert(1)>";

/// 100 samples: 60 by `app`'s two threads inside the region `load`, then 40 by two others.
fn example() -> Builder {
    let mut builder = Builder::new(&header(Host::Deterministic));
    builder.mark(MarkKind::Begin {
        name: "load".into(),
    });
    builder
        .add(30, &["main", "parse", "leaf"])
        .add(10, &["main", "walk", "walk", "walk", "leaf"]);
    builder.thread(10, 11, b"app", b"worker 1").next.cpu = 1;
    builder
        .add(15, &["start", "flush", "sys_write", "sys_copy"])
        .next
        .irqs_off = true;
    builder
        .add(5, &["start", "flush", "sys_write"])
        .next
        .irqs_off = false;
    builder.mark(MarkKind::End {
        name: "load".into(),
        count: Some(6),
    });
    builder.recorder.flush().unwrap();
    builder.mark(MarkKind::Note {
        text: MARKUP.into(),
    });
    builder
        .thread(20, 20, b"a;b \"\x1b[2J\xff\n", b"# a;b 7\x1b[2J\xff\n")
        .add(15, &["main", "semi;colon\x1b[0m 12"]);
    builder
        .thread(30, 30, MARKUP.as_bytes(), MARKUP.as_bytes())
        .add(20, &["main", MARKUP])
        .next
        .end = "unmapped";
    builder.add(5, &["leaf"]).next.end = "complete";
    builder
}

fn written(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn json(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> Value {
    serde_json::from_str(&written(write)).unwrap()
}

fn export(recording: &Recording, format: Format) -> String {
    written(|out| format.write(recording, out))
}

fn json_lines(recording: &Recording, format: Format) -> Vec<Value> {
    export(recording, format)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn info(recording: &Recording) -> Value {
    json(|out| Info::new(recording).write_json(out))
}

fn go_tool_pprof(recording: &Recording, options: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut file = std::fs::File::create(folder.path().join("profile.pb.gz")).unwrap();
    Format::Pprof.write(recording, &mut file).unwrap();
    let output = sh(
        folder.path(),
        &format!("go tool pprof -symbolize=none {options} profile.pb.gz"),
    );
    output.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// By name, each function's self and total `field` in the report, such as `samples`.
fn reported(recording: &Recording, field: &str) -> BTreeMap<String, [u64; 2]> {
    let report = Report::new(recording, View::Flat(Grouping::Symbol), 0.0).unwrap();
    let report = json(|out| report.write_json(out));
    let entry = |row: &Value| {
        let figures =
            ["self", "total"].map(|part| row[format!("{part}_{field}")].as_u64().unwrap());
        (row["symbol"].as_str().unwrap().to_owned(), figures)
    };
    report["events"][0]["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(entry)
        .collect()
}

/// The same cases on every run.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
