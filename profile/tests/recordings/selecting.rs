//! Selectors and `filter`.

use profile::{Format, MarkKind, Mode, Selectors};
use serde_json::json;

use crate::builder::{MS, read};
use crate::{example, export, info};

fn selectors(set: impl FnOnce(&mut Selectors)) -> Selectors {
    let mut selectors = Selectors::default();
    set(&mut selectors);
    selectors
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

#[test]
fn each_selection_and_its_inverse_split_the_recording_exactly() {
    let file = example().finish();
    let app_on_cpu_1 = selectors(|s| (s.processes, s.cpus) = (names(&["app"]), vec![1..=1]));
    let cases = [
        (Selectors::default(), 100),
        (selectors(|s| s.any = true), 100),
        (selectors(|s| s.processes = names(&["pp"])), 60),
        (selectors(|s| s.threads = names(&["worker", "a;b"])), 35),
        (selectors(|s| s.pids = vec![20..=30]), 40),
        (selectors(|s| s.tids = vec![11..=11]), 20),
        (selectors(|s| s.events = names(&["profile"])), 100),
        (selectors(|s| s.modes = vec![Mode::Kernel]), 20),
        (
            selectors(|s| s.times = vec![10 * MS..25 * MS, 90 * MS..u64::MAX]),
            25,
        ),
        (selectors(|s| s.regions = names(&["load"])), 60),
        (app_on_cpu_1.clone(), 20),
        (
            Selectors {
                any: true,
                ..app_on_cpu_1
            },
            100,
        ),
    ];
    for (selectors, expected) in cases {
        let mut lines = Vec::new();
        for (invert, expected) in [(false, expected), (true, 100 - expected)] {
            let selectors = Selectors {
                invert,
                ..selectors.clone()
            };
            let mut selected = read(&file);
            assert_eq!(selected.select(&selectors), []);
            assert_eq!(selected.sample_count(), expected, "{selectors:?}");

            let mut copy = Vec::new();
            profile::filter(&file, &selectors, &mut copy).unwrap();
            let copy = read(&copy);
            assert_eq!(info(&copy), info(&selected));
            assert_eq!(info(&copy)["samples"]["filtered"], json!(100 - expected));
            assert_eq!(
                export(&copy, Format::Timeline),
                export(&selected, Format::Timeline)
            );
            lines.extend(export(&copy, Format::Jsonl).lines().map(str::to_owned));
        }
        let whole = export(&read(&file), Format::Jsonl);
        let mut whole: Vec<_> = whole.lines().collect();
        whole.sort_unstable();
        lines.sort_unstable();
        assert_eq!(lines, whole);
    }
}

#[test]
fn a_value_that_matches_nothing_lists_what_there_is() {
    let mut recording = read(&example().finish());
    let unmatched = recording.select(&selectors(|s| {
        (s.threads, s.regions) = (names(&["app", "nginx"]), names(&["warm"]))
    }));
    let [thread, region] = &unmatched[..] else {
        panic!("{unmatched:?}")
    };
    assert!(
        thread
            .to_string()
            .starts_with("no sample matches --thread \"nginx\"")
    );
    assert!(thread.to_string().contains("app, worker 1") && !thread.to_string().contains('\x1b'));
    assert!(region.to_string().ends_with("the recording has: load"));
}

#[test]
fn regions_nest_repeat_and_may_never_end() {
    let begin = |name: &str| MarkKind::Begin { name: name.into() };
    let end = |name: &str| MarkKind::End {
        name: name.into(),
        count: Some(1),
    };
    let mut builder = example();
    builder
        .mark(end("load"))
        .mark(begin("load"))
        .add(1, &["a"])
        .mark(begin("load"))
        .add(2, &["a"]);
    builder
        .mark(end("load"))
        .add(4, &["a"])
        .mark(end("load"))
        .mark(begin("preload"))
        .add(8, &["a"]);
    let file = builder.finish();
    for (name, expected) in [("load", 67), ("pre", 8), ("oa", 75)] {
        let mut recording = read(&file);
        assert_eq!(
            recording.select(&selectors(|s| s.regions = names(&[name]))),
            []
        );
        assert_eq!(recording.sample_count(), expected, "{name}");
    }
    let regions = json!([
        {"name": "load", "duration_ns": 67 * MS, "iterations": 8},
        {"name": "preload", "duration_ns": 8 * MS, "iterations": null},
    ]);
    assert_eq!(info(&read(&file))["regions"], regions);
}
