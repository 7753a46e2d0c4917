//! Ruby.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use runtimes::Runtime;
use runtimes_harness::installed;
use runtimes_harness::known::ruby::{corners, known};
use runtimes_harness::known::workload;
use runtimes_harness::live::Live;
use runtimes_harness::stack::ScriptStack;

use crate::captures;

/// The system's version, and conda-forge's, each with the compilers that its build has.
const BUILDS: [(&str, &[&str]); 5] = [
    ("debian", &["yjit"]),
    ("3.2", &[]),
    ("3.3", &["yjit"]),
    ("3.4", &["yjit"]),
    ("4.0", &["yjit", "zjit"]),
];
/// A test that has not seen enough in this many looks never will.
const MAX_LOOKS: usize = 100_000;
const SHOWN: u32 = 3;

fn bin(version: &str) -> PathBuf {
    match version {
        "debian" => installed::system(),
        _ => installed::conda_forge(&format!("ruby={version}")),
    }
}

/// Gives `check` a name, a `bin` folder and options.
fn each_build(check: impl Fn(&str, &Path, &[&str])) {
    for (version, compilers) in BUILDS {
        let (name, bin) = (format!("ruby-{version}"), bin(version));
        check(&name, &bin, &[]);
        for compiler in compilers {
            let option = format!("--{compiler}");
            check(&format!("{name}-{compiler}"), &bin, &[&option]);
        }
    }
}

fn start(bin: &Path, options: &[&str], script: &str) -> Live {
    let mut ruby = Command::new(bin.join("ruby"));
    Live::start(ruby.args(options).arg(workload(script)))
}

fn ask(bin: &Path, expression: &str) -> String {
    let output = (Command::new(bin.join("ruby")))
        .args(["-rrbconfig", "-e", &format!("print {expression}")])
        .output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

fn library(bin: &Path) -> String {
    ask(bin, r#"File.read("/proc/self/maps")[%r{/.*libruby.*}]"#)
}

#[test]
fn the_systems_ruby_has_its_known_profile() {
    known().check_on_host("ruby-debian", &installed::system(), &[]);
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn each_build_has_its_known_profile() {
    each_build(|name, bin, options| known().check_on_host(name, bin, options));
}

/// Every stack that ends in `spin` must be a known one, and each of those must be seen.
fn check_corners(name: &str, bin: &Path, options: &[&str]) {
    let (known, mut live) = (corners(), start(bin, options, "corners.rb"));
    let mut counts = vec![0; known.cases.len()];
    for _ in 0..MAX_LOOKS {
        assert!(live.sample(|stop| {
            if known.is_spinning(&stop.stack) && stop.stack.is_complete {
                let case = known.case_of(&stop.stack);
                counts[case.unwrap_or_else(|| panic!("{name}: {}", stop.stack))] += 1;
            }
        }));
        if counts.iter().all(|&count| count >= 20) {
            return;
        }
    }
    panic!("{name}: the cases were seen {counts:?} times");
}

#[test]
fn each_kind_of_frame_has_its_name_on_threads_and_in_fibers() {
    check_corners("ruby-debian", &installed::system(), &[]);
}

#[test]
fn walks_get_through_compiled_code() {
    check_corners("ruby-debian-yjit", &installed::system(), &["--yjit"]);
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn each_build_names_each_kind_of_frame() {
    each_build(check_corners);
}

fn check_reuse(name: &str, bin: &Path, options: &[&str]) {
    let (mut live, mut seen) = (start(bin, options, "reuse.rb"), HashSet::new());
    let look = |stack: &ScriptStack| {
        let told = stack
            .frames
            .first()?
            .function
            .strip_prefix("Object#tell_")?;
        let file = &stack.frames.get(1)?.file;
        let number = file.strip_prefix("made_")?.strip_suffix(".rb")?;
        let number: u32 = number.parse().unwrap();
        assert_eq!(told, (number % 7).to_string(), "{name}: {stack}");

        let method = format!("Made{number}#run_{number}");
        let expected = [
            (format!("block in {method}"), Some(3)),
            (method, Some(3)),
            ("block in Object#evaluate".into(), Some(5)),
            ("Object#evaluate".into(), Some(5)),
        ];
        let made = (stack.frames.iter()).filter(|it| it.file == *file);
        let made = Vec::from_iter(made.map(|it| (it.function.clone(), it.line)));
        assert_eq!(made, expected, "{name}: {stack}");
        Some(number)
    };
    for _ in 0..MAX_LOOKS {
        assert!(live.sample(|stop| seen.extend(look(&stop.stack))));
        if seen.len() >= 150 {
            return;
        }
    }
    panic!("{name}: only {} of the methods were seen", seen.len());
}

#[test]
fn names_stay_right_when_code_is_freed_or_moved() {
    check_reuse("ruby-debian", &installed::system(), &["--disable-gems"]);
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn each_build_keeps_names_right_when_code_is_freed_or_moved() {
    each_build(check_reuse);
}

/// Before `<main>` starts, Ruby loads RubyGems from a prelude, which is the root of those stacks.
fn check_rdoc(name: &str, bin: &Path, options: &[&str]) {
    let (folder, sources) = (
        tempfile::tempdir().unwrap(),
        ask(bin, r#"RbConfig::CONFIG["rubylibdir"]"#),
    );
    let mut live = Live::start(
        Command::new(bin.join("ruby"))
            .args(options)
            .args([bin.join("rdoc"), "--op".into(), folder.path().join("out")])
            .args(["optparse.rb", "fileutils.rb", "net/http.rb"])
            .current_dir(sources)
            .stdout(Stdio::null())
            .stderr(Stdio::null()),
    );
    let (mut reached, mut preludes, mut frames, mut reads) = (0, 0, 0, 0);
    let mut short = 0;
    while live.sample(|stop| {
        let Some(root) = stop.stack.frames.last() else {
            return;
        };
        (frames, reads) = (frames + stop.stack.frames.len() as u64, reads + stop.reads);
        match &root.function[..] {
            "<main>" if !stop.stack.is_marked() => reached += 1,
            "<internal:gem_prelude>" if !stop.stack.is_marked() => preludes += 1,
            _ => {
                short += 1;
                if short <= SHOWN {
                    println!("{name}, a stack that falls short:\n{}", stop.describe());
                }
            }
        }
    }) {}
    println!(
        "{name}: {reached} samples reach <main>, {preludes} the prelude and {short} neither; \
         {reads} reads for {frames} frames"
    );
    assert!(reached > 1000, "{name}: rdoc did too little");
    assert!(reached >= 99 * short, "{name}");
    assert!(reads <= 8 * frames, "{name}");
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn rdoc_reaches_its_entry_point_in_each_build() {
    each_build(check_rdoc);
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn stripping_a_library_loses_nothing() {
    let describe = |path: &Path| Runtime::recognise(&std::fs::read(path).unwrap()).unwrap();
    for (version, _) in BUILDS {
        let (library, folder) = (library(&bin(version)), tempfile::tempdir().unwrap());
        let copy = folder.path().join("stripped");
        let strip = Command::new("strip")
            .arg("-o")
            .arg(&copy)
            .arg(&library)
            .status();
        assert!(strip.unwrap().success());
        let (whole, stripped) = (describe(library.as_ref()), describe(&copy));
        assert_eq!(stripped.note(), None);
        assert_eq!(format!("{stripped:?}"), format!("{whole:?}"));
    }
}

#[test]
fn an_unknown_version_gives_a_note() {
    let bin = installed::system();
    let mut bytes = std::fs::read(library(&bin)).unwrap();
    assert_eq!(Runtime::recognise(&bytes).unwrap().note(), None);

    let version = ask(&bin, "RUBY_VERSION");
    let text = format!("{version}\0");
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(text.as_bytes()) {
            bytes[at] = b'9';
        }
    }
    let runtime = Runtime::recognise(&bytes).unwrap();
    assert_eq!(runtime.name(), format!("Ruby 9{}", &version[1..]));
    assert_eq!(runtime.language(), None);
    assert!(runtime.note().unwrap().contains("Ruby 3.1 to 4.0"));
}

#[test]
fn each_capture_gives_its_stack() {
    let count = BUILDS.iter().map(|(_, compilers)| 1 + compilers.len());
    captures::give_known_stacks_without_allocating(&known(), "ruby", count.sum());
}

#[test]
fn damage_does_no_harm() {
    captures::survive_damage("ruby");
}
