//! Regions, each judged alone, from exact counts and over seeds.

use profile::{
    CompareOptions, Gate, GateError, Host, Judgement, Limit, MarkKind, Mode, Recording,
    RegionReport, Rules, Scope, Selectors, Style,
};
use serde_json::{Value, json};

use crate::builder::{Builder, header, read};
use crate::{MARKUP, json, written};

/// Each region has its name, its iterations and its count, and no sample.
fn suite_file(seed: u64, regions: &[(&str, u64, u64)]) -> Vec<u8> {
    let mut builder = Builder::new(&header(Host::Deterministic));
    builder.recorder.seed(seed);
    for &(name, iterations, count) in regions {
        builder.counted_region((Scope::Guest, name), iterations, count, |_| {});
        builder.add(1, &["main"]);
    }
    builder.finish()
}

fn suite(seed: u64, regions: &[(&str, u64, u64)]) -> Recording {
    read(&suite_file(seed, regions))
}

pub fn rules(limits: &[(Option<&str>, f64)]) -> Rules {
    let mut rules = Rules::default();
    rules
        .limits
        .extend(limits.iter().map(|&(region, percent)| Limit {
            region: region.map(Into::into),
            event: None,
            percent,
        }));
    rules
}

fn gate(old: &[Recording], new: &[Recording], rules: &Rules) -> Result<Gate, GateError> {
    Gate::check([old, new], &CompareOptions::default(), true, rules)
}

/// `region verdict`, for each row.
fn verdicts(gate: &Gate) -> Vec<String> {
    let rows = json(|out| gate.write_json(out))["rows"].take();
    let describe = |row: &Value| {
        ["region", "verdict"]
            .map(|it| row[it].as_str().unwrap())
            .join(" ")
    };
    rows.as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn each_region_is_held_to_its_own_limit_for_one_iteration() {
    let old = [suite(
        1,
        &[
            ("big", 10, 9_000_000),
            ("tiny", 1, 10_000),
            ("sort/a", 4, 400),
        ],
    )];
    let new = [suite(
        1,
        &[
            ("big", 20, 18_000_000),
            ("tiny", 1, 10_101),
            ("sort/a", 2, 206),
        ],
    )];
    let strict = gate(&old, &new, &rules(&[(None, 1.0), (Some("sort/*"), 3.0)])).unwrap();
    assert_eq!(verdicts(&strict), ["big pass", "tiny fail", "sort/a pass"]);
    assert_eq!(strict.judgement(), Judgement::Fail);
    let text = written(|out| strict.write_text(out, Style::default()));
    assert!(
        text.starts_with("FAIL: 1 region over the limit, 2 within the limit")
            && text.contains("FAIL      10,000   10,101  +1.01%     1%  instructions  tiny")
            && text.contains("with 0 samples, no function grew beyond noise"),
        "{text}"
    );
    let misspelt = gate(&old, &new, &rules(&[(Some("srot/*"), 3.0)]));
    assert!(matches!(misspelt, Err(GateError::NothingJudged)));
}

#[test]
fn naming_several_regions_judges_each_even_from_samples() {
    let sampled = |emit| {
        let mut builder = Builder::new(&header(Host::Deterministic));
        for (name, samples) in [
            ("solve", 3000),
            ("emit", emit),
            ("other", 3 * emit),
            ("short", 3),
        ] {
            builder
                .mark(MarkKind::Begin { name: name.into() })
                .add(samples, &["main", name]);
            builder.mark(MarkKind::End {
                name: name.into(),
                count: None,
            });
        }
        [read(&builder.finish())]
    };
    let judge = |new, names: [&str; 2]| {
        let options = CompareOptions {
            regions: names.map(Into::into).into(),
            ..Default::default()
        };
        Gate::check(
            [&sampled(100), &sampled(new)],
            &options,
            false,
            &rules(&[(None, 2.0)]),
        )
        .unwrap()
    };
    assert_eq!(
        verdicts(&judge(130, ["solve", "emit"])),
        ["solve pass", "emit fail"]
    );
    let too_short = judge(100, ["solve", "short"]);
    assert_eq!(verdicts(&too_short), ["solve pass", "short unresolved"]);
    assert_eq!(too_short.judgement(), Judgement::Error);
}

#[test]
fn a_region_that_has_gone_is_an_error_unless_allowed_and_a_new_one_is_listed() {
    let old = [suite(1, &[("kept", 1, 100), ("old/a", 1, 100)])];
    let new = [suite(1, &[("kept", 1, 100), ("added", 1, 100)])];
    let mut rules = rules(&[(None, 1.0)]);
    let refused = gate(&old, &new, &rules).unwrap();
    assert_eq!(verdicts(&refused), ["kept pass", "added new", "old/a gone"]);
    assert_eq!(refused.judgement(), Judgement::Error);
    let named = CompareOptions {
        regions: vec!["old".into()],
        ..Default::default()
    };
    assert_eq!(
        verdicts(&Gate::check([&old, &new], &named, false, &rules).unwrap()),
        ["old/a gone"]
    );
    rules.may_go.push("old/*".into());
    assert_eq!(
        gate(&old, &new, &rules).unwrap().judgement(),
        Judgement::Pass
    );
}

#[test]
fn a_region_that_counted_nothing_never_passes() {
    let (full, empty) = ([suite(1, &[("a", 1, 100)])], [suite(1, &[("a", 1, 0)])]);
    assert_eq!(
        verdicts(&gate(&full, &empty, &rules(&[(None, 1.0)])).unwrap()),
        ["a unresolved"]
    );
}

#[test]
fn a_change_is_told_from_the_spread_over_seeds() {
    let runs = |first_seed: u64, counts: &[u64]| -> Vec<_> {
        let run = |(seed, &count)| suite(seed, &[("map", 1, count)]);
        (first_seed..).zip(counts).map(run).collect()
    };
    let verdict = |new: Vec<_>| {
        verdicts(&gate(&runs(1, &[1000, 6000, 2000]), &new, &rules(&[(None, 1.0)])).unwrap())
            .concat()
    };
    assert_eq!(verdict(runs(1, &[1000, 6000, 2000])), "map pass");
    assert_eq!(verdict(runs(1, &[1050, 6290, 2105])), "map fail");
    assert_eq!(verdict(runs(1, &[1300, 5500, 2000])), "map noisy");
    assert_eq!(verdict(runs(4, &[6000, 1000, 5000])), "map noisy");
    assert_eq!(verdict(runs(4, &[60_000, 61_000, 59_000])), "map fail");

    let one_each = gate(&runs(1, &[1000]), &runs(2, &[1000]), &rules(&[(None, 1.0)])).unwrap();
    assert!(written(|out| one_each.write_markdown(out)).contains("the seeds 1 and 2"));
}

#[test]
fn a_suite_may_be_several_programs_but_no_region_is_twice_under_one_seed() {
    let programs = |second| {
        [
            suite(1, &[]),
            suite(1, &[("a", 1, 100)]),
            suite(1, &[(second, 1, 200)]),
        ]
    };
    let rules = rules(&[(None, 1.0)]);
    assert_eq!(
        verdicts(&gate(&programs("b"), &programs("b"), &rules).unwrap()),
        ["a pass", "b pass"]
    );
    let error = gate(&programs("b"), &programs("a"), &rules)
        .unwrap_err()
        .to_string();
    assert!(
        error.starts_with("two new recordings have the seed 1 and the region \"a\""),
        "{error}"
    );
}

#[test]
fn the_comment_has_the_verdict_then_the_table_then_the_blame_and_fits() {
    let names: Vec<_> = (0..2000).map(|it| format!("{MARKUP}|`{it}")).collect();
    let all = |count| {
        [suite(
            1,
            &names
                .iter()
                .map(|it| (it.as_str(), 1, count))
                .collect::<Vec<_>>(),
        )]
    };
    let gate = gate(&all(100), &all(200), &rules(&[(None, 1.0)])).unwrap();
    let comment = written(|out| gate.write_markdown(out));
    let at = |text: &str| {
        comment
            .find(text)
            .unwrap_or_else(|| panic!("{text}: {comment:.900}"))
    };
    let row =
        format!("| **FAIL** | `{MARKUP}\\|'0` | `instructions` | 100 | 200 | +100.00% | 1% |");
    let parts = [
        "### FAIL: 2,000 regions over the limit",
        &row,
        "rows left out",
        "<details>",
        "</details>",
    ];
    assert!(parts.map(at).is_sorted() && at(parts[0]) == 0 && comment.len() < 65_536);
}

#[test]
fn a_diff_by_region_calls_only_what_is_beyond_noise_a_change() {
    let old = [suite(
        1,
        &[("a", 1, 100_000), ("b", 1, 100_000), ("c", 1, 100_000)],
    )];
    let new = [suite(
        1,
        &[("a", 1, 100_050), ("b", 1, 100_500), ("c", 1, 90_000)],
    )];
    let diff = Gate::compare_regions([&old, &new], &CompareOptions::default()).unwrap();
    assert_eq!(verdicts(&diff), ["a same", "b slower", "c faster"]);
}

fn report(recording: &Recording, fields: &[&str]) -> Value {
    let report = json(|out| RegionReport::new(recording, &[]).write_json(out));
    let rows = report["events"][0]["rows"].as_array().unwrap().iter();
    rows.map(|row| fields.iter().map(|&it| row[it].clone()).collect::<Value>())
        .collect()
}

#[test]
fn regions_nest_repeat_and_hold_only_their_own_threads_samples() {
    let mut builder = Builder::new(&header(Host::Deterministic));
    builder.counted_region((Scope::Guest, "all"), 1, 900, |builder| {
        for _ in 0..2 {
            builder.counted_region((Scope::Thread(11), "worker"), 5, 100, |builder| {
                builder.thread(10, 11, b"app", b"worker").add(3, &["work"]);
                builder.thread(10, 12, b"app", b"other").add(4, &["rest"]);
            });
        }
    });
    assert_eq!(
        report(
            &read(&builder.finish()),
            &["region", "depth", "iterations", "weight", "samples"]
        ),
        json!([["all", 0, 1, 900, 14], ["worker", 1, 10, 200, 6]])
    );
}

#[test]
fn a_count_stays_exact_only_under_selectors_that_it_can_follow() {
    let file = suite_file(1, &[("a", 1, 700)]);
    let by_mode = |mode| Selectors {
        modes: vec![mode],
        ..Selectors::default()
    };
    let by_name = Selectors {
        processes: vec!["app".into()],
        ..Selectors::default()
    };
    for (selectors, expected) in [
        (by_mode(Mode::User), json!([[true, 700]])),
        (by_mode(Mode::Kernel), json!([[true, 0]])),
        (by_name, json!([[false, 0]])),
    ] {
        let (mut selected, mut filtered) = (read(&file), Vec::new());
        drop(selected.select(&selectors));
        profile::filter(&file, &selectors, &mut filtered).unwrap();
        for recording in [selected, read(&filtered)] {
            assert_eq!(report(&recording, &["exact", "weight"]), expected);
        }
    }
}
