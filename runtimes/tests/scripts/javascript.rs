//! V8, in Node.js.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use runtimes::{Language, Runtime, Site};
use runtimes_harness::installed;
use runtimes_harness::known::javascript::known;
use runtimes_harness::known::{Expected, Source, elsewhere, workload};
use runtimes_harness::live::{Live, Stop};
use runtimes_harness::stack::ScriptStack;

use crate::captures;

const VERSIONS: [u32; 4] = [22, 24, 25, 26];
/// Each keeps the script in one tier, or changes where its code is. Maglev is built in from Node.js 23 on.
const MODES: [&[&str]; 7] = [
    &["--jitless"],
    &[
        "--always-sparkplug",
        "--max-optimized-bytecode-size=0",
        "--no-maglev",
    ],
    &["--no-turbofan"],
    &["--no-maglev"],
    &["--no-short-builtin-calls"],
    &[
        "--interpreted-frames-native-stack",
        "--no-turbofan",
        "--no-maglev",
        "--no-sparkplug",
    ],
    &["--no-turbo-inlining", "--no-maglev-inlining"],
];
/// Debian's `node-typescript`.
const TYPESCRIPT: &str = "/usr/share/nodejs/typescript/lib";

/// The name and the `bin` folder of each version.
fn versions() -> impl Iterator<Item = (String, PathBuf)> {
    let others = VERSIONS.into_iter().map(|version| {
        let bin = installed::conda_forge(&format!("nodejs={version}"));
        (format!("node-{version}"), bin)
    });
    [("node-system".into(), installed::node())]
        .into_iter()
        .chain(others)
}

fn start(bin: &Path, options: &[&str], script: &Path, arguments: &[&str]) -> Live {
    let mut command = Command::new(bin.join("node"));
    Live::start(
        command
            .args(options)
            .arg(script)
            .args(arguments)
            .stdout(Stdio::null()),
    )
}

/// Counts stacks, and shows the first few that are wrong.
#[derive(Default)]
struct Score {
    samples: u32,
    wrong: u32,
}

impl Score {
    fn add(&mut self, stop: &mut Stop, is_right: bool) {
        self.samples += 1;
        self.wrong += u32::from(!is_right);
        if !is_right && self.wrong <= 3 {
            println!("a wrong stack:\n{}", stop.describe());
        }
    }

    fn check(&self, name: &str, least_percent: f64) {
        let percent = 100.0 * f64::from(self.samples - self.wrong) / f64::from(self.samples);
        println!("{name}: {percent:.2}% of {} right", self.samples);
        assert!(percent >= least_percent, "{name}");
    }
}

#[test]
fn the_systems_node_has_its_known_profile() {
    known().check_on_host("node-system", &installed::node(), &[]);
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn each_version_has_its_known_profile() {
    for (name, bin) in versions().skip(1) {
        known().check_on_host(&name, &bin, &[]);
    }
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn each_tier_has_its_known_profile() {
    for (name, bin) in versions() {
        for options in MODES {
            known().check_on_host(&format!("{name} {}", options.join(" ")), &bin, options);
        }
    }
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn callers_that_maglev_has_compiled_have_their_lines() {
    let options = [
        "--no-turbofan",
        "--invocation-count-for-feedback-allocation=1",
        "--invocation-count-for-maglev=5",
        "--invocation-count-for-maglev-osr=5",
    ];
    for (name, bin) in versions().skip(2) {
        known().check_on_host(&format!("{name}-maglev"), &bin, &options);
    }
}

#[test]
#[ignore = "it copies Node.js: `make test-full` runs this"]
fn a_stripped_node_has_its_known_profile() {
    let folder = tempfile::tempdir().unwrap();
    let mut strip = Command::new("strip");
    strip.arg(installed::node().join("node")).arg("-o");
    assert!(
        strip
            .arg(folder.path().join("node"))
            .status()
            .unwrap()
            .success()
    );
    known().check_on_host("node-stripped", folder.path(), &[]);
}

/// `tsc` checks its own declarations. Every stack must lead to its entry, or to the loader while it is loaded.
fn score_tsc(bin: &Path, score: &mut Score) {
    let library = Path::new(TYPESCRIPT);
    let input = library.join("typescript.d.ts").display().to_string();
    let mut live = start(bin, &[], &library.join("tsc.js"), &["--noEmit", &input]);
    let mut main = None;
    while live.sample(|stop| {
        if stop.stack.has("executeCommandLine") {
            main = Some(stop.tid);
        }
        if main == Some(stop.tid) && !(stop.stack.is_complete && stop.stack.frames.is_empty()) {
            let is_right = !stop.stack.is_marked() && stop.stack.has("executeCommandLine");
            score.add(stop, is_right);
        }
    }) {}
    assert!(main.is_some(), "{bin:?}: no stack has the entry");
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn tsc_reaches_its_entry_point() {
    for (name, bin) in versions() {
        let mut score = Score::default();
        while score.samples < 3000 {
            score_tsc(&bin, &mut score);
        }
        score.check(&name, 99.0);
    }
}

/// The number in the name of the stack's function that starts with `prefix`, and its site.
fn numbered<'a>(stack: &'a ScriptStack, prefix: &str) -> Option<(u32, &'a Site)> {
    let number = |site: &Site| site.function.strip_prefix(prefix)?.parse().ok();
    (stack.frames.iter()).find_map(|site| Some((number(site)?, site)))
}

fn check_reuse(name: &str, bin: &Path) {
    let mut live = start(bin, &["--expose-gc"], &workload("reuse.js"), &[]);
    let (mut score, mut threads, mut latest) = (Score::default(), HashSet::new(), 0);
    while threads.len() < 5 {
        assert!(live.sample(|stop| {
            let Some((leaf, _)) = numbered(&stop.stack, "leaf_") else {
                return;
            };
            threads.insert(stop.tid);
            let is_right = numbered(&stop.stack, "made_").is_some_and(|(number, site)| {
                let is_newest = number >= std::mem::replace(&mut latest, number);
                let place = (&site.file, site.line);
                is_newest && number % 3 == leaf && place == (&site.function, Some(number % 5 + 1))
            });
            score.add(stop, is_right && !stop.stack.is_marked());
        }));
    }
    score.check(name, 100.0);
}

#[test]
fn names_stay_right_as_functions_and_workers_come_and_go() {
    check_reuse("node-system", &installed::node());
}

/// The callers of `spin` in `awkward.mjs`, from the nearest up.
fn awkward_callers() -> Vec<Vec<Expected>> {
    let source = Source::read("awkward.mjs");
    let from_round = |inner: &[Expected], call| {
        let outer = [
            source.at("round", call),
            source.at("(anonymous)", "// from the top"),
        ];
        [inner, &outer].concat()
    };
    let mapped = source.at("mapped", "// under a builtin");
    let invalid = [
        source.at("saboteur", "// under invalid code"),
        source.at("inlinedInInvalid", "  saboteur(isWarm)"),
        source.at("invalidated", "// has an exit"),
    ];
    let rebuilt = [
        source.at("surprised", "// never seen"),
        source.at("rebuilt", "// returns to"),
    ];
    let getter = [
        source.at("get größe", "// in a getter"),
        source.at("Built", "this.total ="),
    ];
    let other = ["(anonymous)", "(anonymous)", "runInContext"].map(elsewhere);
    vec![
        from_round(&invalid, "invalidated(true)"),
        from_round(&rebuilt, "rebuilt(true)"),
        from_round(&[source.at("generator", "yield spin")], "Array.from"),
        from_round(&getter, "Reflect.construct"),
        from_round(std::slice::from_ref(&mapped), ".map("),
        from_round(&[source.at("replacer", "${spin")], ".replace("),
        from_round(&[&[mapped][..], &other].concat(), "runInContext"),
        vec![source.at("resumed", "// after an await")],
    ]
}

fn check_awkward(name: &str, bin: &Path, options: &[&str]) {
    let script = workload("awkward.mjs").canonicalize().unwrap();
    let is_at = |(expected, site): (&Expected, &Site)| {
        let is_there = match (&expected.lines, site.line) {
            (Some(lines), Some(line)) => lines.contains(&line) && Path::new(&site.file) == script,
            (None, Some(line)) => (site.file == "other.js" && line == 42) || site.file == "node:vm",
            (_, None) => false,
        };
        site.function == expected.function && is_there
    };
    let mut live = start(
        bin,
        &[options, &["--allow-natives-syntax"]].concat(),
        &script,
        &[],
    );
    let (cases, mut score, mut seen) = (awkward_callers(), Score::default(), HashSet::new());
    while score.samples < 800 {
        assert!(live.sample(|stop| {
            let Some((_, callers)) =
                (stop.stack.frames.split_first()).filter(|it| it.0.function == "spin")
            else {
                return;
            };
            let is_of =
                |case: &Vec<_>| callers.len() >= case.len() && case.iter().zip(callers).all(is_at);
            let case = cases.iter().position(is_of);
            seen.extend(case);
            score.add(stop, case.is_some() && !stop.stack.is_marked());
        }));
    }
    score.check(name, 99.0);
    assert_eq!(seen.len(), cases.len(), "{name}: {seen:?}");
}

#[test]
fn awkward_frames_have_their_names_and_lines() {
    check_awkward("node-system", &installed::node(), &[]);
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn each_version_reads_awkward_and_reused_code() {
    for (name, bin) in versions().skip(1) {
        check_awkward(&name, &bin, &[]);
        check_awkward(
            &name,
            &bin,
            &["--optimize-on-next-call-optimizes-to-maglev"],
        );
        check_reuse(&name, &bin);
    }
}

#[test]
fn an_unknown_version_gives_a_note() {
    use object::{Object, ObjectSection, ObjectSymbol};

    let mut bytes = std::fs::read(installed::node().join("node")).unwrap();
    let language = Runtime::recognise(&bytes).unwrap().language();
    assert_eq!(language, Some(Language::JavaScript));

    let file = object::File::parse(&*bytes).unwrap();
    let is_major = |it: &object::Symbol| it.name() == Ok("_ZN2v88internal7Version6major_E");
    let major = file.dynamic_symbols().find(is_major).unwrap();
    let section = file
        .section_by_index(major.section_index().unwrap())
        .unwrap();
    let offset = section.file_range().unwrap().0 + major.address() - section.address();
    bytes[usize::try_from(offset).unwrap()] = 99;

    let runtime = Runtime::recognise(&bytes).unwrap();
    assert_eq!(runtime.language(), None);
    assert!(
        runtime
            .note()
            .unwrap()
            .contains("does not read this V8 99.")
    );
}

#[test]
fn each_capture_gives_its_stack() {
    captures::give_known_stacks_without_allocating(&known(), "node", VERSIONS.len() + 1);
}

#[test]
fn damage_does_no_harm() {
    captures::survive_damage("node");
}
