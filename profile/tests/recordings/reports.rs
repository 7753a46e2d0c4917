//! `report`, `info`, `annotate` and the live reader.

use std::time::Duration;

use profile::{Annotation, Grouping, Host, Info, Live, Recording, Report, Style, View};
use serde_json::json;

use crate::builder::{Builder, header, read};
use crate::{every_view, example, info, json, written};

/// Each row's `fields`, joined by spaces.
fn rows(recording: &Recording, view: View, fields: &[&str]) -> Vec<String> {
    let report = json(|out| Report::new(recording, view, 0.0).unwrap().write_json(out));
    let line = |row: &serde_json::Value| {
        fields
            .iter()
            .map(|field| row[field].to_string().replace('"', ""))
            .collect::<Vec<_>>()
            .join(" ")
    };
    report["events"][0]["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

fn text(recording: &Recording, view: View, style: Style) -> String {
    written(|out| {
        Report::new(recording, view, 0.0)
            .unwrap()
            .write_text(out, style)
    })
}

#[test]
fn shares_are_right_in_every_grouping_and_recursion_counts_once() {
    let recording = read(&example().finish());
    let flat = |grouping, name| {
        rows(
            &recording,
            View::Flat(grouping),
            &[name, "self_percent", "total_percent"],
        )
    };
    let symbols = flat(Grouping::Symbol, "symbol");
    assert_eq!(symbols[0], "leaf 45.0 45.0");
    for row in ["main 0.0 75.0", "walk 0.0 10.0", "sys_write 5.0 20.0"] {
        assert!(
            symbols.contains(&row.to_owned()),
            "{row} is not in {symbols:?}"
        );
    }
    assert_eq!(
        flat(Grouping::Module, "module"),
        ["/opt/my app/bin 80.0 100.0", "[kernel] 20.0 20.0"]
    );
    assert_eq!(
        flat(Grouping::Process, "pid"),
        ["10 60.0 60.0", "30 25.0 25.0", "20 15.0 15.0"]
    );
    assert_eq!(flat(Grouping::Thread, "thread")[2], "worker 1 20.0 20.0");
    assert_eq!(flat(Grouping::Cpu, "cpu"), ["1 60.0 60.0", "0 40.0 40.0"]);
}

#[test]
fn shares_go_by_weight_with_a_section_for_each_event() {
    let mut builder = Builder::new(&header(Host::Kvm));
    builder.add(3, &["light"]).next.weight *= 9;
    builder.add(1, &[]).next.event = 1;
    builder.add(2, &["counted"]);
    let recording = read(&builder.finish());
    assert_eq!(
        rows(
            &recording,
            View::Flat(Grouping::Symbol),
            &["symbol", "self_percent"]
        ),
        ["[no stack] 75.0", "light 25.0"]
    );
    let text = text(&recording, View::Tree, Style::default());
    assert!(
        text.contains("profile-1000: 4 samples, 12.0 ms")
            && text.contains("cycles: 2 samples, 18.0 M"),
        "{text}"
    );
}

#[test]
fn trees_lead_up_and_down_from_a_function() {
    let recording = read(&example().finish());
    let tree = |view| {
        rows(
            &recording,
            view,
            &["depth", "symbol", "total_samples", "self_samples"],
        )
    };
    assert_eq!(
        tree(View::Callers("leaf".into())),
        [
            "0 leaf 45 45",
            "1 parse 30 30",
            "2 main 30 30",
            "1 walk 10 10",
            "2 walk 10 10",
            "3 walk 10 10",
            "4 main 10 10"
        ]
    );
    assert_eq!(
        tree(View::Callers("walk".into())),
        ["0 walk 10 0", "1 main 10 0"]
    );
    assert_eq!(
        tree(View::Callees("FLU".into())),
        ["0 flush 20 0", "1 sys_write 20 5", "2 sys_copy 15 15"]
    );

    let text = text(&recording, View::Tree, Style::default());
    let drawn = [
        "  ├ main ",
        "  │ ├ parse ",
        "  │ │ leaf ",
        "  │ └ walk ",
        "  │ sys_write [k] ",
        "  └ leaf ",
    ];
    assert!(drawn.iter().all(|row| text.contains(row)), "{text}");
}

#[test]
fn an_unknown_or_ambiguous_name_lists_the_candidates() {
    let recording = read(&example().finish());
    let error = |name: &str| {
        Report::new(&recording, View::Callers(name.into()), 0.0)
            .err()
            .unwrap()
            .to_string()
    };
    assert!(error("sys_").ends_with("name one of: sys_copy, sys_write"));
    assert!(error("prase").contains("the candidates are: parse, leaf,"));
    let error = Annotation::new(&recording, "main")
        .err()
        .unwrap()
        .to_string();
    assert!(error.contains("no sample stopped in \"main\" itself"));
}

#[test]
fn text_fits_its_width_and_holds_no_escape_code_unless_coloured() {
    let recording = read(&example().finish());
    for view in every_view::views("main") {
        for width in [60, 80] {
            let text = text(
                &recording,
                view.clone(),
                Style {
                    width: Some(width),
                    color: false,
                },
            );
            assert!(
                text.lines()
                    .all(|line| line.chars().count() <= width && !line.contains(char::is_control)),
                "{text}"
            );
        }
        let colored = text(
            &recording,
            view,
            Style {
                width: None,
                color: true,
            },
        );
        assert!(colored.contains("\x1b[1m") && !colored.contains("\x1b[2J"));
    }
}

#[test]
fn incomplete_stacks_and_interrupts_off_time_are_given() {
    let recording = read(&example().finish());
    let info = info(&recording);
    assert_eq!(
        info["samples"],
        json!({"taken": 103, "written": 100, "idle": 3, "filtered": 0, "lost": 0, "incomplete": 5})
    );
    assert_eq!(
        info["incomplete"],
        json!([{"reason": "unmapped", "module": "/opt/my app/bin", "samples": 5, "percent": 5.0}])
    );
    assert_eq!(info["events"][0]["kernel_irqs_off_percent"], 25.0);
    assert_eq!(info["pauses"]["median_ns"], 4032);
    for text in [
        text(&recording, View::Tree, Style::default()),
        written(|out| Info::new(&recording).write_text(out)),
    ] {
        assert!(
            text.contains("20.0% kernel (25.0% of it with interrupts off)")
                && text.contains("5.00% unmapped in bin"),
            "{text}"
        );
    }
}

#[test]
fn annotate_puts_samples_on_their_instruction_and_labels_jumps() {
    let recording = read(&example().finish());
    let annotation = Annotation::new(&recording, "sys_copy").unwrap();
    let text = written(|out| annotation.write_text(out, Style::default(), false, |_| None));
    let lines: Vec<_> = text
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(lines[1], "profile-1000: 15 samples, 15.00% of the profile");
    assert_eq!(
        lines[4..],
        [
            "0 xor eax, eax",
            "100.00% 2 L1: inc eax",
            "4 jne L1 ↑",
            "6 ret"
        ]
    );
}

#[test]
fn no_samples_is_said_in_every_report() {
    let recording = read(&Builder::new(&header(Host::Kvm)).finish());
    for view in every_view::views("main") {
        assert_eq!(
            text(&recording, view.clone(), Style::default()),
            "No samples: 3 were idle, 0 filtered and 0 lost.\n"
        );
        assert!(rows(&recording, view, &[]).is_empty());
    }
    let error = Annotation::new(&recording, "main").err().unwrap();
    assert!(error.to_string().ends_with("the candidates are: none"));
}

#[test]
fn a_live_reader_counts_all_samples_and_shows_the_latest() {
    let file = example().finish();
    let mut live = Live::start(&file[..], Duration::from_millis(9)).unwrap();
    assert!(live.advance());
    assert_eq!(live.tally().written, 60);
    while live.advance() {}
    assert_eq!(
        live.tally().to_string(),
        "103 taken = 100 written + 3 idle + 0 filtered + 0 lost"
    );
    assert_eq!(
        live.recent()[0]
            .threads
            .iter()
            .map(|row| row.self_samples)
            .collect::<Vec<_>>(),
        [10]
    );
}
