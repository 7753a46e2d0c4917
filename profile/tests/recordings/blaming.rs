//! Which functions a gate blames.

use profile::{CompareOptions, Comparison, Gate, Host, Recording, Scope, Style};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::builder::{Builder, MS, header, read};
use crate::gating::rules;
use crate::written;

/// Stacks go from under `main` to the leaf, with `;` between functions.
type Costs<'a> = &'a [(&'a str, usize)];

/// One region that was counted as `total` samples' worth.
fn counted_as(total: usize, costs: Costs) -> Recording {
    let mut builder = Builder::new(&header(Host::Deterministic));
    builder.counted_region((Scope::Guest, "bench"), 1, total as u64 * MS, |builder| {
        for (stack, samples) in costs {
            let stack = ["_start", "main", "harness"]
                .into_iter()
                .chain(stack.split(';'));
            builder.add(*samples, &stack.collect::<Vec<_>>());
        }
    });
    read(&builder.finish())
}

fn run(costs: Costs) -> Recording {
    counted_as(costs.iter().map(|it| it.1).sum(), costs)
}

/// The lines of the explanation, without their amounts.
fn blame(old: Recording, new: Recording) -> Vec<String> {
    let (options, rules) = (CompareOptions::default(), rules(&[(None, 1.0)]));
    let gate = Gate::check([&[old], &[new]], &options, true, &rules).unwrap();
    let text = written(|out| gate.write_text(out, Style::default()));
    let is_amount = |word: &&str| {
        ["M", "G", "±"].contains(word) || word.starts_with(|c: char| c == '+' || c.is_ascii_digit())
    };
    let lines = text.lines().filter_map(|line| line.strip_prefix("  "));
    lines
        .map(|it| {
            it.split(' ')
                .filter(|it| !is_amount(it))
                .collect::<Vec<_>>()
                .join(" ")
        })
        .collect()
}

#[test]
fn a_function_is_named_with_the_deepest_caller_that_explains_its_growth() {
    let with = |copies| {
        run(&[
            ("emit;flush;copy", 500),
            ("parse;token;copy", copies),
            ("parse;token", 300),
            ("solve", 900),
        ])
    };
    assert_eq!(blame(with(100), with(300)), ["in copy, under token"]);
}

#[test]
fn callers_that_hold_everything_and_rows_within_noise_are_left_out() {
    let old = run(&[("large", 1275), ("small", 150), ("rest", 480)]);
    let new = run(&[("large", 1295), ("small", 250), ("rest", 474), ("tiny", 2)]);
    assert_eq!(blame(old, new), ["in small"]);
}

#[test]
fn a_guess_is_called_one() {
    let (old, new) = (
        run(&[("a", 900), ("b", 100)]),
        run(&[("a", 901), ("b", 120)]),
    );
    let lines = blame(old, new);
    assert_eq!(lines[0], "most likely in b");
    assert!(
        lines[1].contains("no function grew beyond noise"),
        "{lines:?}"
    );
}

#[test]
fn growth_that_is_spread_thin_is_put_under_the_caller_that_holds_it() {
    let leaves: Vec<_> = (0..40)
        .map(|it| format!("log;write;sys_write;sys_{it}"))
        .collect();
    let with = |each| {
        let thin = leaves.iter().map(|it| (it.as_str(), each));
        run(&thin.chain([("solve", 1000)]).collect::<Vec<_>>())
    };
    assert_eq!(
        blame(with(1), with(3)),
        ["spread under sys_write [k], under write"]
    );
}

#[test]
fn work_that_has_only_moved_is_said_to_have_and_is_not_blamed() {
    let before: Costs = &[("parse;token", 400), ("parse", 300), ("emit", 200)];
    let inlined: Costs = &[("parse", 700), ("emit", 200)];
    let renamed: Costs = &[("parse;lexeme", 400), ("parse", 300), ("emit", 200)];
    for (old, new, moved) in [
        (before, inlined, "token was inlined into parse"),
        (inlined, before, "token is no longer inlined in parse"),
        (
            before,
            renamed,
            "token was renamed to lexeme, or replaced by it",
        ),
    ] {
        let slower = run(&[new, &[("emit", 100)]].concat());
        assert_eq!(
            blame(run(old), slower),
            ["in emit".to_owned(), format!("work moved: {moved}")]
        );
        let (old, new) = (run(old), run(new));
        let diff = Comparison::new(&old, &new, &CompareOptions::default()).unwrap();
        assert!(written(|out| diff.write_text(out, Style::default(), false)).contains(moved));
    }
}

#[test]
fn of_many_functions_sampled_by_chance_the_innocent_are_seldom_named() {
    let names: Vec<_> = (0..20).map(|it| format!("f{it}")).collect();
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    // Each function costs 5, and the first `extra` more.
    let mut sampled = |extra: u32| {
        let mut costs: Vec<_> = names.iter().map(|it| (it.as_str(), 0)).collect();
        for _ in 0..2000 {
            costs[((random.next_u32() % (100 + extra)).saturating_sub(extra) / 5) as usize].1 += 1;
        }
        counted_as(100 + extra as usize, &costs)
    };
    let blames: Vec<_> = (0..100).map(|_| blame(sampled(0), sampled(5))).collect();
    let right_first = blames.iter().filter(|it| it[0] == "in f0").count();
    let alone = blames.iter().filter(|it| *it == &["in f0"]).count();
    assert!(right_first >= 97 && alone >= 90, "{right_first}, {alone}");
}
