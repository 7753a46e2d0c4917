//! Recordings of simulated events: what every view says of them, and several side by side.

use profile::{
    Clock, CompareOptions, Comparison, DebugRoots, Event, Format, Grouping, Header, Host, Info,
    MissCosts, Recorder, Recording, Report, Selectors, Simulation, Style, Unit, View,
};
use serde_json::Value;

use crate::builder::{Builder, header, read};

pub const CACHE: &str = "L1I=32K/8,L1D=48K/12,LL=8M/16";

/// `scan` has a quarter of the instructions, and 90% of the misses.
pub fn file(cache: &str) -> Vec<u8> {
    let names = ["cache-misses", "instructions", "estimated-cycles"].map(String::from);
    let event = |name: &String| Event {
        name: name.clone(),
        unit: Unit::Count,
    };
    let header = Header {
        events: names.iter().map(event).collect(),
        ..header(Host::Emulated)
    };
    let costs = MissCosts {
        first_level: 11,
        last_level: 99,
        branch: 17,
    };
    let simulation = Simulation::new(names.into(), cache.into(), costs);
    let (clock, roots) = (Clock::Instructions, DebugRoots::default());
    let recorder =
        Recorder::create_with_simulation(Vec::new(), &header, clock, Some(&simulation), roots);
    let mut builder = Builder::on(recorder.unwrap());
    for (event, weight, in_scan, in_hash) in
        [(0, 1000, 45, 5), (1, 100_000, 25, 75), (2, 100_000, 70, 80)]
    {
        (builder.next.event, builder.next.weight) = (event, weight);
        builder
            .add(in_scan, &["main", "scan"])
            .add(in_hash, &["main", "hash"]);
    }
    builder.finish()
}

fn text(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8_lossy(&out).into_owned()
}

#[test]
fn events_stand_side_by_side_with_misses_per_thousand_instructions() {
    let recording = read(&file(CACHE));
    let report = Report::new(&recording, View::Flat(Grouping::Symbol), 0.0).unwrap();
    let shown = text(|out| report.write_text(out, Style::default()));
    let table = shown.split_once("\n\n").unwrap().1.lines();
    let table: Vec<_> = table
        .map(|line| Vec::from_iter(line.split_whitespace().take(5)).join(" "))
        .collect();
    let expected = [
        "cache-misses MPKI instructions estimated-cycles Symbol",
        "90.00% 18.00 25.00% 46.67% scan",
        "10.00% ~0.67 75.00% 53.33% hash",
    ];
    assert_eq!(table, expected);
    assert!(shown.contains("11 for an L1 miss, 99 more for an LL miss and 17 for a branch miss"));

    let json: Value = serde_json::from_str(&text(|out| report.write_json(out))).unwrap();
    assert_eq!(
        json["side_by_side"][0]["events"][0]["per_thousand_instructions"],
        18.0
    );
    assert_eq!(json["events"][1]["rows"][0]["symbol"], "hash");

    let report = Report::new(&recording, View::Flat(Grouping::Symbol), 80.0).unwrap();
    assert!(
        text(|out| report.write_text(out, Style::default())).contains("1 smaller row left out")
    );
}

#[test]
fn every_view_gives_the_geometry_and_filter_keeps_it() {
    let mut filtered = Vec::new();
    profile::filter(&file(CACHE), &Selectors::default(), &mut filtered).unwrap();
    let recording = read(&filtered);
    let report = Report::new(&recording, View::Tree, 0.0).unwrap();
    let diff = Comparison::new(&recording, &recording, &CompareOptions::default()).unwrap();
    let mut views = vec![
        text(|out| report.write_text(out, Style::default())),
        text(|out| report.write_json(out)),
        text(|out| Info::new(&recording).write_text(out)),
        text(|out| Info::new(&recording).write_json(out)),
        text(|out| diff.write_text(out, Style::default(), false)),
        text(|out| diff.write_markdown(out, false)),
        text(|out| diff.write_json(out)),
    ];
    for format in [Format::Svg, Format::Html, Format::Firefox] {
        views.push(text(|out| format.write(&recording, out)));
    }
    for format in [Format::Folded, Format::Jsonl, Format::PerfScript] {
        views.push(format.unstated_notes(&recording).lines().concat());
    }
    for (number, view) in views.iter().enumerate() {
        assert!(
            view.contains("simulat") && view.contains(CACHE),
            "{number}: {view:.2000}"
        );
    }
}

#[test]
fn other_caches_are_not_comparable() {
    let [old, new] = [CACHE, "LL=1M/4"].map(|cache| read(&file(cache)));
    let error = Comparison::new(&old, &new, &CompareOptions::default())
        .err()
        .unwrap();
    let message = error.to_string();
    assert!(
        message.contains(CACHE) && message.contains("--cache LL=1M/4"),
        "{message}"
    );
}

#[test]
fn a_geometry_that_is_not_plain_text_is_damage() {
    for cache in [crate::MARKUP, "\x1b[2J", &"8".repeat(200)] {
        assert!(Recording::read(&file(cache)[..]).is_err(), "{cache}");
    }
}
