//! HotSpot.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use runtimes::Runtime;
use runtimes_harness::installed;
use runtimes_harness::known::java::{self, known};
use runtimes_harness::live::Live;
use runtimes_harness::stack::ScriptStack;
use tempfile::TempDir;

use crate::captures;

/// Beside the system's. Each keeps an nmethod's debugging information in its own way.
const VERSIONS: [&str; 3] = ["21", "24", "25"];
const MODES: [&str; 5] = [
    "-Xint",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseG1GC",
    "-XX:+UseSerialGC",
    "-XX:+UseZGC",
];
const KINDS: [&str; 5] = ["calls", "intrinsics", "garbage", "exceptions", "handles"];
const PLATFORM_THREAD: &str = "newSingleThreadExecutor";
const VIRTUAL_THREAD: &str = "newVirtualThreadPerTaskExecutor";
const PATIENCE: Duration = Duration::from_secs(120);

fn other_versions() -> [(String, PathBuf); VERSIONS.len()] {
    VERSIONS.map(|it| {
        let bin = installed::conda_forge(&format!("openjdk={it}"));
        (format!("java-{it}"), bin)
    })
}

fn all_versions() -> impl Iterator<Item = (String, PathBuf)> {
    std::iter::once(("java-debian".into(), installed::system())).chain(other_versions())
}

/// The classes of one workload.
struct Program<'a> {
    bin: &'a Path,
    class: &'a str,
    folder: TempDir,
}

impl<'a> Program<'a> {
    fn compile(bin: &'a Path, class: &'a str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        java::compile(bin, folder.path(), &format!("{class}.java"));
        Self { bin, class, folder }
    }

    /// `count` stacks of the first thread that is seen in `function`, from then on.
    fn sample(
        &self,
        options: &[&str],
        arguments: &[&str],
        function: &str,
        count: usize,
    ) -> Vec<ScriptStack> {
        let command = java::command(self.bin, self.folder.path(), options, self.class);
        let mut live = Live::start(
            Command::new(&command[0])
                .args(&command[1..])
                .args(arguments),
        );
        let (mut stacks, mut worker, start) = (Vec::new(), None, Instant::now());
        while stacks.len() < count {
            let is_running = live.sample(|stop| {
                if worker.is_none() && stop.stack.has(function) {
                    worker = Some(stop.tid);
                }
                if worker == Some(stop.tid) {
                    stacks.push(stop.stack.clone());
                }
            });
            assert!(is_running && start.elapsed() < PATIENCE, "{command:?}");
        }
        stacks
    }
}

#[expect(clippy::cast_precision_loss, reason = "counts of samples are small")]
fn percent(stacks: &[ScriptStack], test: impl Fn(&ScriptStack) -> bool) -> f64 {
    100.0 * stacks.iter().filter(|it| test(it)).count() as f64 / stacks.len() as f64
}

#[test]
fn the_systems_java_has_its_known_profile() {
    known().check_on_host("java-debian", &installed::system(), &[]);
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn each_version_has_its_known_profile() {
    for (name, bin) in other_versions() {
        known().check_on_host(&name, &bin, &[]);
    }
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn each_tier_and_collector_has_its_known_profile() {
    for (name, bin) in all_versions() {
        for mode in MODES {
            known().check_on_host(&format!("{name}{mode}"), &bin, &[mode]);
        }
    }
}

/// A stack that is not marked must have every caller. Returns how many in a hundred are not marked, and have not
/// taken a neighbour for the method that is inlined at their leaf.
fn check_awkward(program: &Program, mode: &str, kind: &str, threads: &str, count: usize) -> f64 {
    let stacks = program.sample(&[mode], &[kind, threads], "Awkward.middle", count);
    let callers = ["lambda$main$", "top", "middle", kind].map(|it| format!("Awkward.{it}"));
    let is_in_neighbour = |stack: &ScriptStack| {
        let others = KINDS.into_iter().chain(["yields"]).filter(|&it| it != kind);
        let mut others = others.map(|it| format!("Awkward.{it}"));
        let inner = stack
            .frames
            .windows(2)
            .find(|it| it[1].function == callers[2]);
        inner.is_some_and(|inner| others.any(|it| it == inner[0].function))
    };
    for stack in stacks.iter().filter(|it| !it.is_marked()) {
        let callers = &callers[..callers.len() - usize::from(is_in_neighbour(stack))];
        let names = Vec::from_iter(stack.frames.iter().rev().map(|it| it.function.as_str()));
        let own = Vec::from_iter(names.iter().filter(|it| it.starts_with("Awkward")));
        // Each javac numbers lambdas in its own way.
        let bare = own.iter().map(|it| it.trim_end_matches(char::is_numeric));
        let is_whole = bare.zip(callers).all(|(it, caller)| it == caller);
        // A virtual thread's carrier has work of its own.
        let is_there = own.len() >= 2 || threads == VIRTUAL_THREAD;
        let is_rooted = names.first().is_some_and(|it| it.ends_with("Thread.run"));
        assert!(is_whole && is_there && is_rooted, "{mode} {kind}: {stack}");
        let is_plumbing = |it: &&str| it.contains("$$Lambda") || it.contains("LambdaForm$MH");
        assert!(!names.iter().any(is_plumbing), "{mode} {kind}: {stack}");
    }
    let whole = percent(&stacks, |it| !it.is_marked() && !is_in_neighbour(it));
    let bin = program.bin.display();
    println!("{bin} {mode} {kind} {threads}: {whole:.1}% of {count} whole");
    whole
}

#[test]
fn a_thread_in_prologues_and_stubs_keeps_its_callers() {
    let bin = installed::system();
    let program = Program::compile(&bin, "Awkward");
    assert!(check_awkward(&program, "-Xmixed", "calls", PLATFORM_THREAD, 1000) >= 99.0);
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn awkward_code_keeps_its_callers_in_each_version_and_mode() {
    for (_, bin) in all_versions() {
        let program = Program::compile(&bin, "Awkward");
        for (mode, kind) in MODES.iter().flat_map(|mode| KINDS.map(|it| (mode, it))) {
            assert!(check_awkward(&program, mode, kind, PLATFORM_THREAD, 1000) >= 97.0);
        }
    }
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn virtual_threads_are_right_or_marked() {
    for (_, bin) in other_versions() {
        let program = Program::compile(&bin, "Awkward");
        let one_carrier = "-Djdk.virtualThreadScheduler.parallelism=1";
        assert!(check_awkward(&program, one_carrier, "calls", VIRTUAL_THREAD, 2000) >= 99.0);
        check_awkward(&program, one_carrier, "yields", VIRTUAL_THREAD, 2000);
    }
}

fn check_reuse(program: &Program, mode: &str) {
    let options = [mode, "-Xbatch", "-XX:+UseSerialGC"];
    let (mut seen, mut latest) = (HashSet::new(), 0);
    let count = if mode == "-Xint" { 4500 } else { 1500 };
    for stack in program.sample(&options, &[], "Reuse.spin", count) {
        let names = Vec::from_iter(stack.frames.iter().map(|it| it.function.as_str()));
        let ["Reuse.spin", tell, run, apply, "Reuse.main"] = names[..] else {
            assert!(
                !stack.has("Reuse.spin") || stack.is_marked(),
                "{mode}: {stack}"
            );
            continue;
        };
        let number: u32 = run[run.len() - 5..].parse().unwrap();
        assert_eq!(tell, format!("Reuse.tell{}", number % 3), "{stack}");
        assert_eq!(run, format!("Reuse$Made{number}.run{number}"));
        assert_eq!(apply, format!("Reuse$Made{number}.applyAsLong"));
        assert!(number >= latest, "{mode}: after {latest}, {stack}");
        latest = number;
        seen.insert(number);
    }
    assert!(seen.len() >= 20, "{mode}: only {seen:?} were seen");
}

#[test]
fn names_stay_right_as_classes_are_unloaded() {
    check_reuse(&Program::compile(&installed::system(), "Reuse"), "-Xmixed");
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn names_stay_right_in_each_version_and_tier() {
    for (_, bin) in all_versions() {
        let program = Program::compile(&bin, "Reuse");
        for mode in ["-Xint", "-XX:TieredStopAtLevel=1", "-Xmixed"] {
            check_reuse(&program, mode);
        }
    }
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn inlined_methods_have_their_shares_with_debug_non_safepoints() {
    for (name, bin) in all_versions() {
        let program = Program::compile(&bin, "Inlined");
        let shares = |flag| {
            let options = ["-XX:+UnlockDiagnosticVMOptions", flag, "-Xbatch"];
            let stacks = program.sample(&options, &[], "Inlined.heavy", 6000);
            let shares = ["Inlined.heavy", "Inlined.light"]
                .map(|function| percent(&stacks[1500..], |it| it.has(function)));
            println!("{name} {flag}: {shares:.1?}");
            shares
        };
        shares("-XX:-DebugNonSafepoints");
        let [heavy, light] = shares("-XX:+DebugNonSafepoints");
        assert!((heavy - 75.0).abs() <= 3.0 && (light - 25.0).abs() <= 3.0);
    }
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn javac_reaches_its_entry_point() {
    const ENTRY: &str = "com.sun.tools.javac.Main.main";
    let folder = tempfile::tempdir().unwrap();
    let method = |number| {
        format!(
            "Object m{number}(java.util.List<String> all) {{ return all.stream().map(it -> it + 1)\
             .collect(java.util.stream.Collectors.groupingBy(String::length)); }}\n"
        )
    };
    let methods = String::from_iter((0..12).map(method));
    let classes = (0..150).map(|number| format!("class C{number} {{\n{methods}}}\n"));
    let source = folder.path().join("Many.java");
    fs::write(&source, String::from_iter(classes)).unwrap();
    for (name, bin) in all_versions() {
        let mut live = Live::start(Command::new(bin.join("javac")).arg(&source));
        let (mut stacks, mut main) = (Vec::new(), None);
        while live.sample(|stop| {
            // Until then, the same thread runs the VM's own start-up.
            if stop.stack.has(ENTRY) {
                main = Some(stop.tid);
            }
            if main == Some(stop.tid) {
                stacks.push(stop.stack.clone());
            }
        }) {}
        let is_rooted = |it: &ScriptStack| it.frames.last().is_some_and(|it| it.function == ENTRY);
        let whole = percent(&stacks, |it| is_rooted(it) && !it.is_marked());
        println!("{name}: {whole:.2}% of {} reach {ENTRY}", stacks.len());
        assert!(stacks.len() >= 500 && whole >= 99.0);
        let sites = || stacks.iter().flat_map(|it| &it.frames);
        let get = sites().find(|it| it.function == "java.util.HashMap.get");
        assert_eq!(get.unwrap().file, "java/util/HashMap.java");
        assert!(sites().all(|it| !it.function.contains("0x")));
    }
}

#[test]
fn a_version_that_lacks_a_structure_gives_a_note() {
    let java = installed::system().join("java").canonicalize().unwrap();
    let mut library = fs::read(java.with_file_name("../lib/server/libjvm.so")).unwrap();
    let whole = Runtime::recognise(&library).unwrap();
    assert!(whole.note().unwrap().ends_with("-XX:+DebugNonSafepoints"));
    assert!(whole.name().starts_with("HotSpot ") && whole.name().matches('.').count() == 2);

    let member = b"_scopes_pcs_offset\0";
    let at = library.windows(member.len()).position(|it| it == member);
    library[at.unwrap() + 1] = b'x';
    let note = Runtime::recognise(&library).unwrap().note().unwrap();
    assert!(note.contains(whole.name()) && note.ends_with("HotSpot 17 and later"));
}

#[test]
fn each_capture_gives_its_stack() {
    captures::give_known_stacks_without_allocating(&known(), "java-", VERSIONS.len() + 1);
}

#[test]
fn damage_does_no_harm() {
    captures::survive_damage("java-");
}
