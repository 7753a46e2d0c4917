//! Choosing samples: by thread, process, time, region and state.

use profile::{Host, Mark, MarkKind, Scope, Selectors, TaskChange, TaskEvent, TaskId};

use super::{box_color, flame, in_both_browsers, rows, show};
use crate::browser::Browser;
use crate::builder::{Builder, MS, header, read};
use crate::clocks::{MIXED_COSTS, TIMES, with_waiting};
use crate::{MARKUP, example};

in_both_browsers!(
    only_a_left_click_or_drag_selects,
    regions_nest_and_select_all_their_spans,
    a_renamed_thread_is_one_and_processes_show_their_arguments,
    the_last_of_500_threads_can_be_picked,
    sleep_has_its_own_figure_color_and_filter,
    a_track_has_the_color_of_its_threads_state,
    a_selected_export_says_so,
);

fn only_a_left_click_or_drag_selects(browser: &mut Browser) {
    show(browser, &read(&example().finish()));
    let [from, to] = [0.495, 0.245].map(|across| browser.point(".lane:has(.tick)", across));
    browser.drag(from, to);
    let selected =
        |browser: &mut Browser| browser.texts("#thread :checked, #clear-time, #selection");
    let before = selected(browser);
    assert!(
        before[1].starts_with("24.") && before[1].contains(" ms to 49."),
        "{before:?}"
    );
    assert_eq!(before[2], "25 samples, 25.0 M instructions");

    browser.click(".note");
    browser.hover("#facts");
    browser.hover(".note");
    assert_eq!(browser.text("#tooltip"), format!("60.0 ms: {MARKUP}"));
    // So that no menu opens, which the next click would only close.
    browser.evaluate("addEventListener('contextmenu', event => event.preventDefault())");
    for target in [".track div|worker", ".region", ".tick", &flame("main")] {
        browser.right_click(target);
    }
    assert_eq!(selected(browser), before);
    assert_eq!(browser.text("#clear-zoom"), "");

    browser.click(".track div|worker");
    assert_eq!(
        browser.text("#selection"),
        "10 samples, 10.0 M instructions"
    );
    browser.click("#clear-time");
    assert_eq!(
        selected(browser),
        ["worker 1 (11)", "20 samples, 20.0 M instructions"]
    );
    browser.choose("#process", MARKUP);
    assert_eq!(
        selected(browser),
        ["All threads", "25 samples, 25.0 M instructions"]
    );
}

fn regions_nest_and_select_all_their_spans(browser: &mut Browser) {
    let mut builder = Builder::new(&header(Host::Kvm));
    builder.counted_region((Scope::Guest, "total"), 1, 1, |builder| {
        for (name, samples) in [("parse", 20), ("emit", 30), ("parse", 10)] {
            builder.counted_region((Scope::Guest, name), 1, 1, |it| {
                _ = it.add(samples, &[name])
            });
        }
        builder.counted_region((Scope::Thread(11), "mine"), 1, 1, |it| {
            it.add(15, &["other"])
                .thread(10, 11, b"app", b"owner")
                .add(5, &["own"]);
        });
    });
    let (time_ns, task) = (builder.next.time_ns, TaskId::default());
    let kind = MarkKind::Begin {
        name: "unended".into(),
    };
    builder.recorder.mark(Mark {
        time_ns,
        task,
        kind,
    });
    builder.add(20, &["after"]);
    let recording = read(&builder.finish());
    show(browser, &recording);
    let lanes =
        ["2", "3"].map(|lane| browser.texts(&format!("#lanes > :nth-child({lane}) .region")));
    assert_eq!(lanes[0], ["total", "unended"]);
    assert_eq!(lanes[1], ["parse", "parse", "emit", "mine"]);
    for (name, samples) in [("parse", 30), ("total", 80), ("mine", 5), ("unended", 20)] {
        let (mut selected, regions) = (recording.clone(), vec![name.to_owned()]);
        assert!(
            selected
                .select(&Selectors {
                    regions,
                    ..Selectors::default()
                })
                .is_empty()
        );
        assert_eq!(selected.sample_count(), samples);
        browser.click(&format!(".region|{name}"));
        assert!(
            browser
                .text("#selection")
                .starts_with(&format!("{samples} samples")),
            "{name}"
        );
        assert_eq!(browser.text("#region :checked"), name);
    }
    browser.choose("#region", "parse");
    assert_eq!(browser.texts(".region.chosen"), ["parse", "parse"]);
}

fn a_renamed_thread_is_one_and_processes_show_their_arguments(browser: &mut Browser) {
    let mut builder = Builder::new(&header(Host::Kvm));
    let event = |builder: &mut Builder, pid, tid, change| {
        let (time_ns, task) = (builder.next.time_ns, TaskId { pid, tid });
        builder.recorder.task_event(TaskEvent {
            time_ns,
            task,
            change,
        });
    };
    let exec = |file: &str| TaskChange::Exec {
        name: b"cc".into(),
        argv: vec![b"cc".into(), b"-c".into(), file.into()],
    };
    let fork = |pid| TaskChange::Fork {
        parent: TaskId { pid, tid: pid },
        name: b"cc".into(),
    };
    builder.thread(20, 20, b"sh", b"sh").add(2, &["spawn"]);
    event(&mut builder, 20, 20, exec("a b.c"));
    builder.thread(20, 20, b"cc", b"cc").add(30, &["compile"]);
    event(&mut builder, 21, 21, exec("main.c"));
    builder.thread(21, 22, b"cc", b"cc").add(4, &["start"]);
    builder
        .thread(21, 22, b"cc", b"pool")
        .add(6, &["work"])
        .next
        .time_ns += 5 * MS;
    event(&mut builder, 21, 22, fork(21));
    builder.thread(21, 22, b"cc", b"later").add(3, &["work"]);
    event(&mut builder, 23, 23, fork(21));
    builder.thread(23, 23, b"cc", b"cc").add(1, &["child"]);
    show(browser, &read(&builder.finish()));

    let processes = [
        "cc (20) -c 'a b.c'",
        "cc (21) -c main.c",
        "cc (23) -c main.c",
    ];
    assert_eq!(browser.texts("#process option")[1..], processes);
    let threads = [
        "cc (20), was sh",
        "pool (22), was cc",
        "later (22)",
        "cc (23)",
    ];
    assert_eq!(browser.texts("#thread option")[1..], threads);
    assert_eq!(
        browser.texts(".track")[..2],
        ["cc (20) -c 'a b.c'", "pool (22) cc"]
    );
    browser.click(".track div|pool");
    assert_eq!(browser.text("#selection"), "10 samples, 10.0 ms");
    browser.choose("#process", "cc (20)");
    assert_eq!(browser.text("#selection"), "32 samples, 32.0 ms");
}

fn the_last_of_500_threads_can_be_picked(browser: &mut Browser) {
    let mut builder = Builder::new(&header(Host::Kvm));
    for tid in 100..600 {
        builder
            .thread(10, tid, b"app", b"worker")
            .add(if tid == 321 { 1 } else { 2 }, &["work"]);
    }
    show(browser, &read(&builder.finish()));
    browser.scroll("#tracks", 100_000);
    browser.click(".track:last-child div");
    browser.reload();
    assert_eq!(
        browser.text(".track[aria-selected=true]"),
        "worker (321) app"
    );
    assert_eq!(browser.text("#selection"), "1 sample, 1.00 ms");
}

fn sleep_has_its_own_figure_color_and_filter(browser: &mut Browser) {
    show(browser, &with_waiting());
    assert_eq!(browser.texts("#notes, #time-note"), [MIXED_COSTS, TIMES]);
    assert_eq!(
        browser.text("#selection"),
        "29 samples, 25.0 M instructions + 76.0 ms asleep or idle"
    );
    let is_grey = |color: [u8; 3]| color.iter().max().unwrap() - color.iter().min().unwrap() < 25;
    assert!(
        is_grey(box_color(browser, "sys_sleep", 0.5)) && !is_grey(box_color(browser, "leaf", 0.5))
    );
    assert!(
        !is_grey(box_color(browser, "main", 0.23)) && is_grey(box_color(browser, "main", 0.27))
    );
    browser.hover(&flame("main"));
    let figures = "Running: 100.00% total, 25.0 M instructions; 0.00% self\nAsleep or idle: 98.68% total, 75.0 ms; 0.00% self";
    assert_eq!(browser.text("#tooltip"), format!("main\nbin\n{figures}"));

    browser.click("#tab-table");
    assert_eq!(
        browser.texts("#table .groups th"),
        ["Running", "Asleep or idle", ""]
    );
    assert_eq!(
        browser.texts("#table .name"),
        ["leaf", "main", "sys_sleep", "sys_idle"]
    );
    assert_eq!(
        rows(browser, "#table")[1],
        "100.00% | 25.0 M | 98.68% | 75.0 ms | main bin"
    );
    browser.choose("#state", "Asleep");
    assert_eq!(
        browser.text("#selection"),
        "4 samples, 76.0 ms asleep or idle"
    );
    assert_eq!(browser.text("#table .name"), "sys_sleep");
    browser.evaluate("location.hash = 'state=running'");
    browser.wait_until("all('#selection|25 samples, 25.0 M instructions').length");
    assert_eq!(browser.texts(&flame("")), ["all", "main", "leaf"]);
}

fn a_track_has_the_color_of_its_threads_state(browser: &mut Browser) {
    show(browser, &read(&profile_harness::waits::example().finish()));
    assert_eq!(
        browser.texts("#states span"),
        ["user", "kernel", "run-queue", "futex", "disk"]
    );
    let [_, track] = browser.point(".track div|app", 0.5);
    for (milliseconds, state) in [(7.0, 0), (40.0, 3), (75.0, 4), (94.0, 2)] {
        let [across, _] = browser.point(".lane:has(.tick)", milliseconds / 124.0);
        let [red, green, blue] = browser.color("#tracks canvas", [across, track + 3.0]);
        let swatch = format!("getComputedStyle(all('#states i')[{state}]).backgroundColor");
        assert_eq!(
            browser.evaluate(&swatch),
            format!("rgb({red}, {green}, {blue})")
        );
    }
    show(browser, &with_waiting());
    assert!(browser.texts("#states span").is_empty());
}

fn a_selected_export_says_so(browser: &mut Browser) {
    let mut recording = read(&example().finish());
    let selectors = Selectors {
        processes: vec![MARKUP.into()],
        ..Selectors::default()
    };
    assert!(recording.select(&selectors).is_empty());
    show(browser, &recording);
    let note = format!("Selected by --process {MARKUP:?}, which left out 75 samples.");
    assert!(browser.text("#notes").starts_with(&note));
}
