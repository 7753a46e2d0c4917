//! CPython.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use runtimes::Site;
use runtimes_harness::installed;
use runtimes_harness::known::python::known;
use runtimes_harness::known::workload;
use runtimes_harness::live::Live;
use walker_harness::shell;

use crate::captures;

const PACKAGES: [&str; 9] = [
    "python=3.8",
    "python=3.9",
    "python=3.10",
    "python=3.11",
    "python=3.12",
    "python=3.13",
    "python=3.14",
    "python-freethreading=3.13",
    "python-freethreading=3.14",
];

/// So many stacks of a script that runs for ever, of those whose leaf is one of `leaves`.
fn stacks(bin: &Path, script: &str, leaves: &[&str], count: usize) -> Vec<Vec<Site>> {
    let mut live = Live::start(Command::new(bin.join("python3")).arg(workload(script)));
    let mut stacks = Vec::new();
    for _ in 0..100 * count {
        assert!(live.sample(|stop| {
            let leaf = stop.stack.frames.first();
            if leaf.is_some_and(|leaf| leaves.contains(&leaf.function.as_str())) {
                stacks.push(stop.stack.frames.clone());
            }
        }));
        if stacks.len() >= count {
            return stacks;
        }
    }
    panic!("{bin:?}: {} stacks end in {leaves:?}", stacks.len());
}

fn check_shapes(bin: &Path) {
    let mut found = BTreeMap::new();
    for stack in stacks(bin, "shapes.py", &["spin"], 600) {
        let own = stack.iter().filter(|it| it.file.ends_with("shapes.py"));
        let names = Vec::from_iter(own.skip(1).map(|it| it.function.as_str()));
        found.insert(names.join(" < "), stack.last().unwrap().function.clone());
    }
    let in_main = [
        "produce < delegate",
        "fetch < serve",
        "Outer.Inner.__init__",
        "Outer.Inner.size",
        "Outer.Inner.__len__ < logged.<locals>.wrapper",
        "größe < 计算.<locals>.<genexpr> < 计算",
    ];
    let expected = (in_main.map(|it| (format!("{it} < main < <module>"), "<module>".into())))
        .into_iter()
        .chain([("in_thread".into(), "Thread._bootstrap".into())]);
    assert_eq!(found, BTreeMap::from_iter(expected), "{bin:?}");
}

fn check_reuse(bin: &Path) {
    let mut numbers = BTreeSet::new();
    for stack in stacks(bin, "reuse.py", &["even", "odd"], 600) {
        let (parity, caller) = (u32::from(stack[0].function == "odd"), &stack[1]);
        match caller.function.strip_prefix("made_") {
            Some(number) => {
                let number: u32 = number.parse().unwrap();
                assert_eq!(number % 2, parity, "{bin:?}: {stack:?}");
                numbers.insert(number);
            }
            None => assert_eq!((&*caller.function, caller.line), ("same", Some(2 + parity))),
        }
    }
    assert!(numbers.len() > 100, "{bin:?}: {numbers:?}");
}

#[test]
fn the_systems_python_has_its_known_profile() {
    known().check_on_host("python-debian", &installed::system(), &[]);
}

#[test]
fn generators_coroutines_threads_and_methods_have_their_qualified_names() {
    check_shapes(&installed::system());
}

#[test]
fn a_function_keeps_its_name_at_the_address_of_one_that_was_freed() {
    check_reuse(&installed::system());
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn each_version_does_the_same() {
    for package in PACKAGES {
        let bin = installed::conda_forge(package);
        known().check_on_host(&package.replace('=', "-"), &bin, &[]);
        check_shapes(&bin);
        check_reuse(&bin);
    }
}

#[test]
#[ignore = "it needs Python's libraries: `make test-full` runs this"]
fn so_does_a_program_that_embeds_it_even_with_no_symbols() {
    for (name, library) in [
        ("shared", "-lpython3.11"),
        ("stripped", "-s -no-pie -l:libpython3.11.a -lm -lz -lexpat"),
    ] {
        let (folder, source) = (tempfile::tempdir().unwrap(), workload("embedding.c"));
        let cc = "cc -Wall -Werror -I/usr/include/python3.11 -o python3";
        shell(folder.path(), &format!("{cc} {source:?} {library}"));
        known().check_on_host(&format!("python-embedded-{name}"), folder.path(), &[]);
    }
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn the_generated_layouts_are_those_of_the_headers() {
    let include = |package: &&str| -> PathBuf {
        let folder = format!("../include/{}", package.replace('=', ""));
        installed::conda_forge(package).join(folder)
    };
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let printed = Command::new(root.join("../scripts/python-offsets"))
        .args(PACKAGES[..5].iter().map(include))
        .output()
        .unwrap();
    let stored = std::fs::read_to_string(root.join("src/python/generated.rs")).unwrap();
    assert_eq!(String::from_utf8_lossy(&printed.stdout), stored);
}

#[test]
fn each_capture_gives_its_stack() {
    captures::give_known_stacks_without_allocating(&known(), "python", PACKAGES.len() + 3);
}

#[test]
fn damage_does_no_harm() {
    captures::survive_damage("python");
}
