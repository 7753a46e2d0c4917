//! What every view says of the recording's clock.

use std::time::Duration;

use profile::{
    Aspect, Clock, CompareOptions, Comparison, Format, Header, Host, Info, Live, Mode, Recording,
    Report, Selectors, Style, View,
};
use serde_json::json;

use crate::builder::{Builder, MS, header, read};
use crate::shown::every_view;
use crate::{export, framing, go_tool_pprof, info, json, written};

const COSTS: &str =
    "Costs are instructions, not time: cache misses, slow instructions and host I/O do not show.";
pub const MIXED_COSTS: &str = "Costs are instructions (1 ns each) plus time asleep or idle: cache misses, slow instructions and host I/O do not show.";
pub const TIMES: &str =
    "Times are on the recording's clock: 1 ns is one instruction, or 1 ns with the guest idle.";

fn builder(host: Host, clock: Clock, samples: usize) -> Builder {
    let mut builder = Builder::with_clock(&header(host), clock);
    builder.add(samples, &["main", "leaf"]);
    builder
}

fn run(host: Host, clock: Clock, samples: usize) -> Recording {
    read(&builder(host, clock, samples).finish())
}

/// 25 M instructions in `leaf`, then 75 ms asleep and 1 ms idle.
pub fn with_waiting() -> Recording {
    let header = Header {
        wall: true,
        ..header(Host::Emulated)
    };
    let mut builder = Builder::with_clock(&header, Clock::Instructions);
    builder.add(25, &["main", "leaf"]).next.mode = Mode::Idle;
    builder.add(1, &["sys_idle"]);
    (builder.next.mode, builder.next.weight) = (Mode::Sleeping, 25 * MS);
    builder.add(3, &["main", "sys_sleep"]);
    read(&builder.finish())
}

fn report(recording: &Recording) -> Report<'_> {
    Report::new(recording, View::Tree, 0.0).unwrap()
}

fn compare<'a>(old: &'a Recording, new: &'a Recording) -> Comparison<'a> {
    let options = CompareOptions {
        drift_percent: 25.0,
        ..Default::default()
    };
    Comparison::new(old, new, &options).unwrap()
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in\n{text}");
    }
}

#[test]
fn the_clock_and_host_ticks_are_read_back_and_survive_filtering() {
    for (clock, name) in [(Clock::Wall, "wall"), (Clock::Instructions, "instructions")] {
        let mut builder = builder(Host::Emulated, clock, 10);
        builder.host_ticks = 1234;
        let file = builder.finish();
        let mut copy = Vec::new();
        profile::filter(&file, &Selectors::default(), &mut copy).unwrap();
        for file in [file, copy] {
            let stored = String::from_utf8_lossy(&framing::chunks(&file)[0].0).into_owned();
            assert_holds(&stored, &[&format!(r#""clock":"{name}""#)]);
            let live = Live::start(&file[..], Duration::MAX).unwrap();
            let recording = read(&file);
            assert_eq!((recording.clock(), live.clock()), (clock, clock));
            assert_eq!(recording.host_ticks(), 1234);

            let info = info(&recording);
            assert_eq!(
                json!([info["host"], info["clock"], info["events"][0]["unit"]]),
                json!(["emulated", name, "nanoseconds"])
            );
            assert_eq!(
                json!([
                    info["host_ticks"],
                    info["missed_ticks"],
                    info["samples"]["taken"],
                    info["warnings"]
                ]),
                json!([1234, 0, 13, []])
            );
            assert_holds(
                &written(|out| Info::new(&recording).write_text(out)),
                &[
                    "Host ticks     1,234\n",
                    &format!("Clock          {name}\n"),
                ],
            );
            assert_eq!(
                json(|out| report(&recording).write_json(out))["clock"],
                name
            );
            assert_eq!(
                json(|out| compare(&recording, &recording).write_json(out))["clock"],
                name
            );
        }
    }
}

#[test]
fn a_recording_that_states_no_clock_has_its_hosts() {
    for (host, clock) in [
        ("kvm", Clock::Wall),
        ("emulated", Clock::Wall),
        ("deterministic", Clock::Instructions),
    ] {
        let record = |kind, body: &str| {
            [&[kind, u8::try_from(body.len()).unwrap()], body.as_bytes()].concat()
        };
        let header = record(1, &format!(r#"{{"host":"{host}","events":[{{}}]}}"#));
        let rest = [
            record(2, r#"{"taken":7,"pauses":{"4032":1}}"#),
            record(3, "{}"),
        ]
        .concat();
        let recording = read(&framing::file(&[&header, &rest]));
        assert!(recording.is_finished());
        assert_eq!((recording.clock(), recording.host_ticks()), (clock, 0));
        assert_eq!(info(&recording)["pauses"]["median_ns"], 4032);
    }
}

#[test]
fn every_view_says_when_costs_are_instructions() {
    for host in [Host::Emulated, Host::Deterministic] {
        let file = builder(host, Clock::Instructions, 2510).finish();
        for (view, text) in every_view(&file) {
            assert!(text.contains(COSTS), "{view}: {text}");
            // `info` and pprof give the duration, which is a time.
            let mut lines = text.lines().filter(|line| !line.contains("Duration"));
            assert!(lines.all(|line| !line.contains("2.51 s")), "{view}: {text}");
        }
        let recording = read(&file);
        assert_eq!(Format::Timeline.unstated_notes(&recording).lines(), [TIMES]);
        assert_holds(&export(&recording, Format::Firefox), &[TIMES]);
        assert_holds(
            &written(|out| Info::new(&recording).write_text(out)),
            &["profile-1000: 2,510 samples, 2.51 G instructions\n", TIMES],
        );
    }
    let recording = run(Host::Emulated, Clock::Instructions, 2510);
    assert_holds(
        &written(|out| report(&recording).write_text(out, Style::default())),
        &["profile-1000: 2,510 samples, 2.51 G instructions (emulated host, instruction clock)\n"],
    );
}

#[test]
fn no_view_speaks_of_instructions_on_the_wall_clock() {
    for host in [Host::Kvm, Host::Emulated] {
        let file = builder(host, Clock::Wall, 2510).finish();
        for (view, text) in every_view(&file) {
            assert!(!text.contains("instruction"), "{view}: {text}");
        }
        let recording = read(&file);
        assert_eq!(Format::Timeline.unstated_notes(&recording).lines(), [""; 0]);
        assert_holds(
            &written(|out| report(&recording).write_text(out, Style::default())),
            &["2,510 samples, 2.51 s ("],
        );
        assert_holds(
            &go_tool_pprof(&recording, "-top"),
            &["Type: cpu", "of 2.51s total"],
        );
    }
}

#[test]
fn the_clock_changes_no_line_of_the_plain_exports() {
    let [wall, counted] =
        [Clock::Wall, Clock::Instructions].map(|clock| run(Host::Emulated, clock, 3));
    for format in [Format::Jsonl, Format::Folded, Format::PerfScript] {
        assert_eq!(export(&wall, format), export(&counted, format));
    }
}

#[test]
fn a_counters_events_are_not_called_instructions() {
    let mut builder = builder(Host::Emulated, Clock::Instructions, 0);
    builder.next.event = 1;
    builder.add(2, &["leaf"]);
    let recording = read(&builder.finish());
    let text = written(|out| report(&recording).write_text(out, Style::default()));
    assert!(
        text.starts_with("cycles: 2 samples, 2.00 M (") && !text.contains("Costs"),
        "{text}"
    );
}

#[test]
fn sleeping_and_idle_samples_are_not_called_instructions() {
    let mut recording = with_waiting();
    let text =
        |recording: &Recording| written(|out| report(recording).write_text(out, Style::default()));
    assert_holds(
        &text(&recording),
        &[
            "29 samples, 25.0 M instructions + 76.0 ms asleep or idle (",
            MIXED_COSTS,
        ],
    );
    assert_holds(
        &written(|out| compare(&recording, &recording).write_text(out, Style::default(), false)),
        &["Total: 100 ms → 100 ms of clock time", MIXED_COSTS],
    );
    assert_holds(
        &export(&recording, Format::Svg),
        &["sys_sleep (75,000 µs", MIXED_COSTS],
    );
    assert_holds(
        &go_tool_pprof(&recording, "-top"),
        &["Type: wall", "of 101ms total", MIXED_COSTS],
    );
    assert_holds(
        &go_tool_pprof(&recording, "-top -sample_index=emulated_instructions"),
        &["of 25000000 total"],
    );

    let only = |mode| Selectors {
        modes: vec![mode],
        ..Selectors::default()
    };
    assert!(recording.select(&only(Mode::Sleeping)).is_empty());
    assert_holds(&text(&recording), &["3 samples, 75.0 ms asleep or idle ("]);
    let mut recording = with_waiting();
    assert!(recording.select(&only(Mode::User)).is_empty());
    assert_holds(
        &text(&recording),
        &["25 samples, 25.0 M instructions (", COSTS],
    );
    assert_holds(
        &export(&recording, Format::Svg),
        &["leaf (25,000 k instructions"],
    );
}

#[test]
fn different_clocks_are_refused_whatever_is_allowed() {
    let counted = run(Host::Emulated, Clock::Instructions, 10);
    for host in [Host::Emulated, Host::Kvm] {
        let timed = run(host, Clock::Wall, 10);
        for allow_different in [Vec::new(), Aspect::ALL.to_vec()] {
            let options = CompareOptions {
                allow_different,
                ..Default::default()
            };
            let refusal = |old, new| {
                Comparison::new(old, new, &options)
                    .err()
                    .unwrap()
                    .to_string()
            };
            assert_eq!(
                refusal(&timed, &counted),
                "the recordings differ in clock: wall, then instructions; record both with the same --clock"
            );
            assert_holds(
                &refusal(&counted, &timed),
                &["clock: instructions, then wall;"],
            );
        }
    }
}

#[test]
fn a_deterministic_run_meets_the_wall_clock_only_if_allowed_and_with_a_warning() {
    let (exact, timed) = (
        run(Host::Deterministic, Clock::Instructions, 10),
        run(Host::Kvm, Clock::Wall, 10),
    );
    assert!(Comparison::new(&timed, &exact, &CompareOptions::default()).is_err());
    let options = CompareOptions {
        allow_different: vec![Aspect::Host],
        ..Default::default()
    };
    let diff = json(|out| {
        Comparison::new(&timed, &exact, &options)
            .unwrap()
            .write_json(out)
    });
    assert_eq!(
        json!([diff["clock"], diff["warnings"]]),
        json!([
            null,
            [
                "one run counts instructions and the other time, so only their shares can be compared"
            ]
        ])
    );
}

#[test]
fn only_the_wall_clock_drifts() {
    let runs = |clock| [5000, 6000].map(|samples| run(Host::Emulated, clock, samples));
    let text = |[old, new]: &[Recording; 2]| {
        written(|out| compare(old, new).write_text(out, Style::default(), false))
    };
    assert_holds(
        &text(&runs(Clock::Wall)),
        &["No change beyond the machine's drift"],
    );
    let counted = runs(Clock::Instructions);
    assert_holds(
        &text(&counted),
        &[
            "Total: 5.00 G → 6.00 G instructions, +20.00% ± 4.11%",
            "The total and 1 function changed.",
            "+1.00 G  ±206 M",
        ],
    );
    assert_holds(
        &written(|out| compare(&counted[0], &counted[1]).write_svg(out)),
        &["leaf (6,000,000,000 instructions"],
    );
}

#[test]
fn only_the_wall_clock_blames_a_busy_host() {
    for (clock, caveats) in [(Clock::Wall, 2), (Clock::Instructions, 0)] {
        let mut builder = builder(Host::Emulated, clock, 10);
        builder.missed_ticks = 100;
        let recording = read(&builder.finish());
        assert_eq!(compare(&recording, &recording).caveats().len(), caveats);
    }
}
