//! The examples of benchmark harnesses, each with one benchmark made slower, and the GitHub action.

use std::fs;
use std::path::Path;

use crate::support::gate::REPOSITORY;
use crate::support::{Ran, Scratch, VMPROF};

/// A file of an example, and two replacements in it.
struct Suite {
    library: &'static str,
    /// It makes the benchmark `slowed` about 5% slower, in the function `culprit`.
    slowdown: [&'static str; 2],
    slowed: &'static str,
    culprit: &'static str,
    /// It adds a function that no benchmark calls.
    addition: [&'static str; 2],
}

impl Suite {
    fn edit(&self, scratch: &Scratch, [old, new]: [&str; 2]) {
        let original = fs::read_to_string(Path::new(REPOSITORY).join(self.library)).unwrap();
        assert!(original.contains(old), "{} has no {old}", self.library);
        scratch.write(self.library, original.replacen(old, new, 1));
    }

    #[track_caller]
    fn assert_only_the_slowed_one_fails(&self, scratch: &Scratch, old: &str, new: &str) {
        let (passed, others) = scratch.judge(old, new);
        assert_eq!((passed, others.len()), (9, 1), "{others:?}");
        let row = &others[self.slowed];
        assert!(
            (4.0..6.5).contains(&row["change_percent"].as_f64().unwrap()),
            "{row}"
        );
        let blame = &row["blame"][0];
        assert!(!row["blame"].to_string().contains("closure"), "{row}");
        assert!(
            blame["symbol"] == self.culprit && blame["significant"] == true,
            "{row}"
        );
    }

    #[track_caller]
    fn assert_all_pass(&self, scratch: &Scratch, old: &str, new: &str) {
        let (passed, others) = scratch.judge(old, new);
        assert_eq!(passed, 10, "{others:?}");
    }

    /// `record` is given the recording's name, and about how many milliseconds a region is to last.
    fn try_out(&self, scratch: &Scratch, record: impl Fn(&str, u32)) {
        record("base.data", 70);
        self.edit(scratch, self.slowdown);
        record("slower.data", 70);
        self.assert_only_the_slowed_one_fails(scratch, "base.data", "slower.data");
        self.edit(scratch, self.addition);
        record("rebuilt.data", 10);
        self.assert_all_pass(scratch, "base.data", "rebuilt.data");
    }
}

#[test]
#[ignore = "one harness is enough for `make test`; `make test-full` runs this"]
fn google_benchmark() {
    let scratch = Scratch::new();
    scratch.copy_example("google-benchmark");
    let suite = Suite {
        library: "examples/google-benchmark/text.cc",
        slowdown: ["kCheckedBytes = 256", "kCheckedBytes = 6144"],
        slowed: "BM_Pack",
        culprit: "text::Checksum",
        addition: [
            "std::string Sample(",
            "[[gnu::used]] size_t CountEs(std::string_view text) { return std::count(text.begin(), text.end(), 'e'); }
            std::string Sample(",
        ],
    };
    suite.try_out(&scratch, |output, ms| {
        scratch.sh("make -C examples/google-benchmark");
        let command = format!("examples/google-benchmark/suite --benchmark_min_time=0.{ms:03}");
        scratch.record_as(output, &format!("-F 4999 {command}"));
    });
}

#[test]
#[ignore = "it takes a minute; `make test-full` runs it"]
fn pytest_benchmark() {
    let scratch = Scratch::new();
    scratch.copy_example("pytest-benchmark");
    let suite = Suite {
        library: "examples/pytest-benchmark/text.py",
        slowdown: ["CHECKED_BYTES = 256", "CHECKED_BYTES = 13312"],
        slowed: "test_text.py::test_pack",
        culprit: "crc32_z",
        addition: [
            "def sample(",
            "def count_es(text):\n    return text.count('e')\n\n\ndef sample(",
        ],
    };
    suite.try_out(&scratch, |output, ms| {
        let command = "/usr/bin/python3 -m pytest -q examples/pytest-benchmark";
        scratch.record_as(
            output,
            &format!("-F 4999 --env VMPROF_REGION_MS={ms} {command}"),
        );
    });
}

/// Runs the action's steps on the last commit, with a `gh` that only notes its arguments.
fn run_action(scratch: &Scratch, inputs: &[&str]) -> Ran {
    let cargo = Path::new(env!("CARGO")).parent().unwrap().display();
    let path = format!("{cargo}:/usr/bin:/bin");
    let mut steps = scratch.command("python3");
    steps
        .arg(format!("{REPOSITORY}/tests/action/run_steps.py"))
        .args([
            "run=cargo bench --locked",
            "working-directory=examples/criterion",
            "base=HEAD~",
        ])
        .args(inputs)
        .env("PATH", path)
        .env("VMPROF_CACHE", images::Cache::open().unwrap().dir())
        .env("RUNNER_TEMP", scratch.path("runner"))
        .env("GITHUB_REPOSITORY", "owner/text")
        .env("GITHUB_STEP_SUMMARY", scratch.path("summary.md"))
        .env("CARGO_TARGET_DIR", scratch.path("target"));
    Ran::of(&mut steps)
}

#[test]
#[ignore = "it takes minutes; `make test-full` runs it"]
fn criterion_through_the_steps_of_the_action() {
    let scratch = Scratch::new();
    scratch.copy_example("criterion");
    let suite = Suite {
        library: "examples/criterion/src/lib.rs",
        slowdown: ["CHECKED_BYTES: usize = 256", "CHECKED_BYTES: usize = 6144"],
        slowed: "pack",
        culprit: "text::checksum",
        addition: [
            "pub fn sample(words: usize) -> String {",
            "#[inline(never)]
            fn count_es(text: &str) -> usize { text.matches('e').count() }
            pub fn sample(words: usize) -> String {
                std::hint::black_box(count_es(std::hint::black_box(\"unrelated\")));",
        ],
    };
    let commit =
        "git add examples; git -c user.name=test -c user.email=test@example.org commit -qm next";
    // vmprof is as the cache would have restored it. No benchmark runs Criterion's own code.
    scratch.sh(&format!(
        "mkdir -p runner/vmprof-tools/bin .cargo; ln -s '{VMPROF}' runner/vmprof-tools/bin
        printf '#!/bin/sh\necho \"$@\" >>%s/comments' \"$PWD\" >runner/vmprof-tools/bin/gh
        chmod +x runner/vmprof-tools/bin/gh
        echo 'profile.bench.package.\"*\".opt-level = 0' >.cargo/config.toml
        echo 'profile.bench.package.text.opt-level = 3' >>.cargo/config.toml
        git init -q; {commit}"
    ));
    suite.edit(&scratch, suite.slowdown);
    scratch.sh(commit);
    let ran = run_action(&scratch, &["comment=true"]).with_status(1);
    assert!(ran.text().starts_with("verdict=fail\n"), "{}", ran.stderr);
    suite.assert_only_the_slowed_one_fails(&scratch, "runner/vmprof/base", "runner/vmprof/head");
    let (summary, comments) = (scratch.sh("cat summary.md"), scratch.sh("cat comments"));
    assert!(
        summary.starts_with("### FAIL: 1 region over the limit, 9 within the limit")
            && summary.contains(" in `text::checksum` at `lib.rs:"),
        "{summary}"
    );
    assert!(
        comments.starts_with("pr comment 7 --repo owner/text --body-file"),
        "{comments}"
    );

    suite.edit(&scratch, suite.addition);
    scratch.sh(commit);
    let briefly = "record-options=-e estimated-cycles --env VMPROF_REGION_MS=10";
    run_action(&scratch, &["base=HEAD~2", briefly]).ok();
    suite.assert_all_pass(&scratch, "runner/vmprof/base", "runner/vmprof/head");
}

#[test]
fn go_test_with_a_fixed_count() {
    let scratch = Scratch::new();
    scratch.copy_example("go-bench");
    scratch.sh("cd examples/go-bench; go test -c -o ../../text.test");
    for (output, count) in [("short.data", 100), ("long.data", 200)] {
        scratch.record_as(
            output,
            &format!("./text.test -test.bench . -test.benchtime {count}x"),
        );
    }
    let (short, long) = (scratch.regions("short.data"), scratch.regions("long.data"));
    assert!(short.len() > 1, "{short:?}");
    for (name, row) in &short {
        assert_eq!([&row["iterations"], &long[name]["iterations"]], [100, 200]);
        let [short, long] = [row, &long[name]].map(|it| it["per_iteration"].as_f64().unwrap());
        assert!(
            (long / short - 1.0).abs() < 0.05,
            "{name}: {short}, then {long}"
        );
    }
}
