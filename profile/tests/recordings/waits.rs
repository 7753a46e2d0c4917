//! System calls, waits, wakers and the kernel's events, in every view.

use profile::{
    Cause, CauseReport, Format, Grouping, Layout, Recording, Report, Selectors, Style, View,
};
use profile_harness::waits::{HOSTILE, example};
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use crate::builder::read;
use crate::{
    every_view, export, framing, go_tool_pprof, info, json, json_lines, reported, seeded, written,
};

fn recording() -> Recording {
    read(&example().finish())
}

fn squeezed(text: &str) -> Vec<String> {
    (text
        .lines()
        .map(|it| Vec::from_iter(it.split_whitespace()).join(" ")))
    .collect()
}

/// The rows of its last table.
fn rows(cause: Cause) -> Vec<String> {
    let recording = recording();
    let report = CauseReport::new(&recording, cause, &Layout::default());
    let text = written(|out| report.write_text(out, Style::default()));
    assert!(!text.contains('\x1b'));
    squeezed(text.rsplit_once("Samples").unwrap().1).split_off(1)
}

#[test]
fn each_cause_has_its_share_and_the_users_functions_beneath_it() {
    assert_eq!(
        rows(Cause::SystemCall),
        [
            "33.33% 40.0 ms 40 futex",
            "33.33% 40.0 ms 40 in update ← main",
            "25.00% 30.0 ms 30 fsync",
            "25.00% 30.0 ms 30 in save ← main",
            "4.17% 5.00 ms 5 write",
            "4.17% 5.00 ms 5 in save ← main",
        ]
    );
    assert_eq!(
        rows(Cause::Wait)[..4],
        [
            "33.33% 40.0 ms 40 futex",
            "33.33% 40.0 ms 40 in update ← main",
            "33.33% 40.0 ms 40 on big_lock at 0x4060",
            "25.00% 30.0 ms 30 woken by holder: hold ← start",
        ]
    );
    let wakers = rows(Cause::Waker);
    assert_eq!(wakers[0], "25.00% 30.0 ms 30 holder: hold ← start");
    assert_eq!(
        wakers[4],
        "25.00% 30.0 ms 30 [interrupt]: sys_end_io ← sys_irq [k]"
    );
    assert_eq!(
        rows(Cause::Mapping)[..2],
        ["75.00% 3 3 [heap]", "75.00% 3 3 in fill ← start"]
    );
}

#[test]
fn rows_that_are_left_out_are_summed_in_one() {
    let (recording, mut layout) = (recording(), Layout::default());
    layout.most_rows = Some(1);
    let report =
        json(|out| CauseReport::new(&recording, Cause::SystemCall, &layout).write_json(out));
    let rows = &report["events"][0]["rows"];
    assert_eq!(
        (&rows[0]["syscall"], &rows[1]["functions"]),
        (&json!("futex"), &json!(["update", "main"]))
    );
    let rest = ["smaller_rows", "cpu_weight", "waiting_weight"].map(|it| &rows[2][it]);
    assert_eq!(rest, [2, 5_000_000, 30_000_000]);
}

#[test]
fn a_report_opens_with_each_threads_time_and_charges_who_asked() {
    let mut recording = recording();
    assert_eq!(reported(&recording, "samples")["sys_futex"], [40, 40]);
    recording.charge_askers();
    let own = reported(&recording, "samples");
    assert_eq!(
        ["update", "save", "work", "sys_write"].map(|it| own[it][0]),
        [40, 30, 25, 5]
    );
    let report = Report::new(&recording, View::Flat(Grouping::Symbol), 0.0).unwrap();
    let text = squeezed(&written(|out| report.write_text(out, Style::default())));
    let table = [
        "Time running run-queue futex disk Tid Thread",
        "40.0 ms 75.0% 25.0% · · 11 other (app)",
        "100 ms 20.0% 10.0% 40.0% 30.0% 10 app",
    ];
    assert!(text.windows(3).any(|it| it == table), "{text:#?}");
    assert!(
        text.contains(&"0.00% 75.00% fill bin".to_owned()),
        "{text:#?}"
    );
}

#[test]
fn the_exports_carry_them() {
    let recording = recording();
    let lines = json_lines(&recording, Format::Jsonl);
    let fields = |line: usize| {
        ["syscall", "wait", "object", "address"].map(|it| lines[line].get(it).unwrap().as_str())
    };
    assert_eq!((fields(0), &lines[0]["waker"]), ([None; 4], &Value::Null));
    assert_eq!(
        fields(20),
        ["futex", "futex", "big_lock", "0x4060"].map(Some)
    );
    let waker = &lines[20]["waker"];
    assert_eq!(
        (&waker["tid"], &waker["frames"][2]["symbol"]),
        (&json!(12), &json!("hold"))
    );
    assert_eq!(lines[50]["waker"]["thread"], HOSTILE);

    let joined =
        "sys_futex_[k];[woken by];sys_wake_[k];pthread_mutex_unlock;hold;start;holder 30000\n";
    assert!(export(&recording, Format::Folded).contains(joined));
    let svg = export(&recording, Format::Svg);
    assert!(svg.contains("<title>holder (30,000 µs, 25.00%") && !svg.contains("<img"));

    let tags = go_tool_pprof(&recording, "-sample_index=wall -tags");
    for tag in [
        "wait: Total 90.0ms",
        "30.0ms (42.86%): holder: hold ← start",
        "syscall: Total 75.0ms",
    ] {
        assert!(tags.contains(tag), "{tags}");
    }

    let firefox: Value = serde_json::from_str(&export(&recording, Format::Firefox)).unwrap();
    let thread = &firefox["threads"][0];
    let names = thread["markers"]["name"].as_array().unwrap().iter();
    let text = |id: &Value| &thread["stringArray"][usize::try_from(id.as_u64().unwrap()).unwrap()];
    assert_eq!(
        Vec::from_iter(names.map(text)),
        [
            "system call",
            "wait: futex",
            "wait: futex",
            "wait: disk",
            "wait: run-queue"
        ]
    );
    assert_eq!(
        [
            &thread["markers"]["startTime"][1],
            &thread["markers"]["endTime"][1]
        ],
        [19.0, 49.0]
    );
}

#[test]
fn a_filtered_copy_shows_what_the_selectors_do() {
    let file = example().finish();
    for selectors in [
        Selectors::default(),
        Selectors {
            times: std::iter::once(55_000_000..u64::MAX).collect(),
            ..Selectors::default()
        },
        Selectors {
            tids: vec![10..=10],
            ..Selectors::default()
        },
    ] {
        let (mut copy, mut selected) = (Vec::new(), read(&file));
        profile::filter(&file, &selectors, &mut copy).unwrap();
        assert!(selected.select(&selectors).is_empty());
        let shown = |it: &Recording| {
            let report =
                json(|out| CauseReport::new(it, Cause::Wait, &Layout::default()).write_json(out));
            (
                info(it)["samples_digest"].clone(),
                export(it, Format::Jsonl),
                report,
            )
        };
        assert_eq!(shown(&read(&copy)), shown(&selected));
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn altered_waits_and_wakers_break_no_view(
        edits in prop::collection::vec((any::<Index>(), prop_oneof![0..40u8, any::<u8>()]), 1..4),
    ) {
        let mut chunks = framing::chunks(&example().finish()).into_iter().map(|(records, _)| records);
        let (header, mut records) = (chunks.next().unwrap(), chunks.flatten().collect::<Vec<_>>());
        for (at, byte) in edits {
            *at.get_mut(&mut records) = byte;
        }
        every_view::of_recording(&framing::file(&[&header, &records]), &recording());
    }
}
