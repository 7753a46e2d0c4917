//! `diff` and `check`.

use profile::{
    Aspect, Budget, Check, CheckError, CompareOptions, Comparison, Header, Host, Limits, MarkKind,
    Mode, Outcome, Recording, Style,
};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use crate::builder::{Builder, MS, header, read};
use crate::{MARKUP, json, written};

fn builder(header: &Header, costs: &[(&str, usize)]) -> Builder {
    let mut builder = Builder::new(header);
    for &(name, samples) in costs {
        builder.add(samples, &["main", name]);
    }
    builder
}

fn run(host: Host, costs: &[(&str, usize)]) -> Recording {
    read(&builder(&header(host), costs).finish())
}

fn exact(costs: &[(&str, usize)]) -> Recording {
    run(Host::Deterministic, costs)
}

fn compare<'a>(old: &'a Recording, new: &'a Recording) -> Comparison<'a> {
    Comparison::new(
        old,
        new,
        &CompareOptions {
            drift_percent: 25.0,
            ..Default::default()
        },
    )
    .unwrap()
}

/// The functions whose own cost changed.
fn changed(old: &Recording, new: &Recording) -> Vec<Value> {
    let diff = json(|out| compare(old, new).write_json(out));
    let functions = diff["functions"].as_array().unwrap().iter();
    functions
        .filter(|function| function["self"]["significant"] == true)
        .map(|function| function["symbol"].clone())
        .collect()
}

fn check(
    old: &Recording,
    new: &Recording,
    limit: Option<f64>,
    budget: Option<(&str, f64)>,
) -> Result<(bool, String), CheckError> {
    let budgets = budget
        .into_iter()
        .map(|(symbol, percent)| Budget {
            symbol: symbol.into(),
            percent,
        })
        .collect();
    let check = Check::new(
        &compare(old, new),
        &Limits {
            max_regression_percent: limit,
            budgets,
        },
    )?;
    Ok((
        check.passed(),
        written(|out| check.write_text(out, Style::default())),
    ))
}

#[test]
fn the_gate_names_a_caller_that_carries_two_fifths_of_the_growth() {
    let recording = |copying, entering| {
        let mut builder = builder(&header(Host::Deterministic), &[("enter", entering)]);
        builder.add(copying, &["main", "handler", "copy"]);
        read(&builder.finish())
    };
    let (old, new) = (recording(500, 500), recording(580, 620));
    let (passed, text) = check(&old, &new, Some(1.0), None).unwrap();
    assert!(!passed && text.contains("under handler"), "{text}");
}

#[test]
fn functions_match_across_rebuilds() {
    let old = exact(&[
        ("parse.constprop.0", 500),
        ("_ZN3app3run17h0123456789abcdefE", 500),
    ]);
    let new = exact(&[
        ("_ZN3app3run17hfedcba9876543210E", 500),
        ("parse.isra.0", 400),
        ("parse.cold", 100),
    ]);
    let diff = json(|out| compare(&old, &new).write_json(out));
    assert_eq!(diff["changed"], false);
    assert_eq!(diff["functions"].as_array().unwrap().len(), 3);
}

#[test]
fn only_the_function_that_grew_is_reported_in_every_format() {
    let old = run(Host::Kvm, &[("steady", 2000), (MARKUP, 500), ("a|`b", 0)]);
    let new = run(
        Host::Kvm,
        &[("steady", 2030), (MARKUP, 1000), ("a|`b", 200)],
    );
    assert_eq!(changed(&old, &new), [MARKUP, "a|`b"]);
    let comparison = compare(&old, &new);

    let text = written(|out| comparison.write_text(out, Style::default(), false));
    assert!(
        text.contains("Total: 2.50 s → 3.23 s, +29.20% ± 5.93%")
            && text.contains("2 functions changed; the total is within the machine's drift")
            && text.contains("+500 ms  ±75.9 ms  20.0→31.0%"),
        "{text}"
    );
    assert!(!text.contains("steady"));
    let markdown = written(|out| comparison.write_markdown(out, false));
    assert!(
        markdown.contains(&format!("| `{MARKUP}` | +500 ms |"))
            && markdown.contains(r"| `a\|'b` |"),
        "{markdown}"
    );
    let svg = written(|out| comparison.write_svg(out));
    assert!(
        svg.contains(
            "steady (2,030,000 µs, 62.85%; total 2.00 s → 2.03 s, +30.0 ms, within noise;"
        ) && svg.contains("30.96%; total 500 ms → 1.00 s, +500 ms; self +500 ms)")
            && !svg.contains("<img")
    );
}

#[test]
fn sampling_noise_and_a_slower_machine_are_not_change() {
    let names: Vec<_> = (0..40).map(|index| format!("f{index}")).collect();
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut noisy_run = || {
        let mut costs: Vec<_> = names.iter().map(|name| (name.as_str(), 0)).collect();
        for _ in 0..2000 + random.next_u32() % 400 {
            costs[(random.next_u32() % 40).min(random.next_u32() % 40) as usize].1 += 1;
        }
        run(Host::Emulated, &costs)
    };
    let false_alarms = (0..100).filter(|_| {
        json(|out| compare(&noisy_run(), &noisy_run()).write_json(out))["changed"] == true
    });
    assert!(false_alarms.count() <= 5);
}

#[test]
fn a_program_of_one_function_can_change_too() {
    assert_eq!(
        changed(
            &run(Host::Kvm, &[("only", 1000)]),
            &run(Host::Kvm, &[("only", 2000)])
        ),
        ["only"]
    );
    assert_eq!(
        changed(&exact(&[("only", 1000)]), &exact(&[("only", 1020)])),
        ["only"]
    );
}

#[test]
fn each_difference_must_be_allowed_by_name() {
    let old = exact(&[("f", 10)]);
    for aspect in Aspect::ALL {
        let mut header = header(Host::Deterministic);
        match aspect {
            Aspect::Host => header.host = Host::Emulated,
            Aspect::Event => header.events[0].name = "profile-99".into(),
            Aspect::Vcpus => header.vcpus = 1,
            Aspect::Kernel => header.provenance.kernel_build_id = Some("ab".into()),
            Aspect::Qemu => header.provenance.qemu = Some("10.0".into()),
        }
        header.command = vec!["another".into()];
        let new = read(&builder(&header, &[("f", 10)]).finish());
        let allowing = |allow_different| {
            Comparison::new(
                &old,
                &new,
                &CompareOptions {
                    allow_different,
                    ..Default::default()
                },
            )
            .err()
        };
        let others = Aspect::ALL
            .into_iter()
            .filter(|&other| other != aspect)
            .collect();
        assert!(
            allowing(others)
                .unwrap()
                .to_string()
                .ends_with(&format!("--allow-different {}", aspect.name()))
        );
        assert!(allowing(vec![aspect]).is_none());
    }
}

#[test]
fn the_gate_holds_at_its_threshold_and_names_the_cause() {
    let old = exact(&[("steady", 900), ("culprit", 100)]);
    let verdict = |steady, culprit| {
        check(
            &old,
            &exact(&[("steady", steady), ("culprit", culprit)]),
            Some(1.0),
            None,
        )
        .unwrap()
    };
    assert!(verdict(900, 110).0 && verdict(500, 100).0);
    let (passed, text) = verdict(901, 120);
    assert!(
        !passed && text.contains("in culprit") && !text.contains("steady"),
        "{text}"
    );

    assert!(check(&old, &old, None, Some(("culprit", 10.0))).unwrap().0);
    let (passed, text) = check(&old, &old, Some(1.0), Some(("culprit", 9.0))).unwrap();
    assert!(
        !passed && text.contains("FAIL culprit takes 10.00%"),
        "{text}"
    );
}

#[test]
fn each_break_in_a_deterministic_run_adds_to_the_error_of_its_total() {
    let broken = |breaks: usize, extra| {
        let mut builder = Builder::new(&header(Host::Deterministic));
        for _ in 0..breaks {
            builder.add(10, &["f"]).next.time_ns += MS;
        }
        builder.add(2000 - 10 * breaks + extra, &["f"]);
        read(&builder.finish())
    };
    let verdict = |breaks| {
        let (old, new) = (broken(breaks, 0), broken(breaks, 6));
        let (passed, text) = check(&old, &new, Some(1.0), None).unwrap();
        assert!(passed, "{text}");
        let is_change = json(|out| compare(&old, &new).write_json(out))["changed"] == true;
        (text, is_change)
    };
    for (breaks, error, is_change, warns) in [
        (0, "± 0.07%", true, false),
        (20, "± 0.62%", false, false),
        (100, "± 1.39%", false, true),
    ] {
        let (text, changed) = verdict(breaks);
        assert!(text.contains(error), "{text}");
        assert_eq!(
            (changed, text.contains("may be chance")),
            (is_change, warns)
        );
    }
}

#[test]
fn idle_time_is_no_cost() {
    let mut new = builder(&header(Host::Deterministic), &[("f", 1000)]);
    new.next.mode = Mode::Idle;
    new.add(1000, &["sys_idle"]);
    assert!(
        check(
            &exact(&[("f", 1000)]),
            &read(&new.finish()),
            Some(1.0),
            None
        )
        .unwrap()
        .0
    );
}

#[test]
fn fewer_iterations_in_the_same_time_are_a_regression() {
    let timed = |count| {
        let mut builder = Builder::new(&header(Host::Deterministic));
        builder
            .mark(MarkKind::Begin {
                name: "loop".into(),
            })
            .add(1000, &["f"]);
        builder.mark(MarkKind::End {
            name: "loop".into(),
            count,
        });
        read(&builder.finish())
    };
    let options = CompareOptions {
        regions: vec!["loop".into()],
        ..Default::default()
    };
    let (old, new) = (timed(Some(100)), timed(Some(80)));
    let limits = Limits {
        max_regression_percent: Some(1.0),
        budgets: Vec::new(),
    };
    let check = Check::new(&Comparison::new(&old, &new, &options).unwrap(), &limits).unwrap();
    let text = written(|out| check.write_text(out, Style::default()));
    assert!(
        text.starts_with("FAIL Cost per iteration: 10.0 M → 12.5 M instructions, +25.00%"),
        "{text}"
    );
    assert!(Comparison::new(&old, &timed(None), &options).is_err());
}

#[test]
fn what_cannot_be_judged_never_passes() {
    let good = exact(&[("f", 1000)]);
    let ended =
        |outcome| read(&builder(&header(Host::Deterministic), &[("f", 1000)]).finish_as(outcome));
    let bad = [
        (exact(&[]), "no non-idle samples"),
        (
            ended(Outcome {
                exit_status: 7,
                ..Outcome::default()
            }),
            "failed with status 7",
        ),
        (
            ended(Outcome {
                interrupted: true,
                ..Outcome::default()
            }),
            "unfinished",
        ),
    ];
    for (bad, why) in &bad {
        for (old, new) in [(&good, bad), (bad, &good)] {
            assert!(
                check(old, new, Some(1.0), None)
                    .unwrap_err()
                    .to_string()
                    .contains(why)
            );
        }
    }
    assert!(matches!(
        check(&good, &good, None, None),
        Err(CheckError::NoThreshold)
    ));
    assert!(matches!(
        check(&good, &good, Some(1.0), Some(("g", 50.0))),
        Err(CheckError::UnknownSymbol { .. })
    ));

    let (short, noisy) = (
        exact(&[("f", 49), ("g", 1)]),
        run(Host::Kvm, &[("f", 1000)]),
    );
    for (same, limit, budget) in [
        (&short, Some(1.0), None),
        (&short, None, Some(("g", 3.0))),
        (&noisy, Some(1.0), None),
    ] {
        assert!(matches!(
            check(same, same, limit, budget),
            Err(CheckError::TooFewSamples { .. })
        ));
    }
    assert!(check(&noisy, &noisy, Some(10.0), None).unwrap().0);
}

#[test]
fn a_run_on_a_busy_host_gets_a_caveat() {
    let missing = |ticks| {
        let mut builder = builder(&header(Host::Kvm), &[("work", 97)]);
        builder.missed_ticks = ticks;
        read(&builder.finish())
    };
    let (quiet, busy) = (missing(10), missing(100));
    assert_eq!(compare(&quiet, &quiet).caveats(), [""; 0]);
    let caveats = compare(&quiet, &busy).caveats();
    assert!(
        matches!(&caveats[..], [only] if only.starts_with("the new run missed 50% of its ticks")),
        "{caveats:?}"
    );
}
