//! Go's runtime changes stacks. Single-steps it from many points, and judges each stack by its names.

use std::path::Path;
use std::process::Command;

use guest_walker::{End, UserUnwinder, VirtAddr};
use runtimes_harness::installed::conda_forge;
use tempfile::TempDir;
use walker_harness::sampled::Sampled;
use walker_harness::symbols::Symbols;

const STEPS: usize = 150;
const MAX_SAMPLES: usize = 3000;
const PLAIN: &str = "CGO_ENABLED=0 $GO build";
const PIE: &str = "CGO_ENABLED=0 $GO build -buildmode=pie";
const EXTERNAL_PIE: &str =
    "CGO_ENABLED=1 CC=gcc $GO build -buildmode=pie -ldflags=-linkmode=external";

/// A stripped program, and the names that it had.
struct Program {
    folder: TempDir,
    symbols: Symbols,
}

#[derive(Debug)]
struct Stack<'a> {
    /// From the leaf up.
    names: Vec<&'a str>,
    end: End,
}

impl Stack<'_> {
    fn has(&self, name: &str) -> bool {
        self.names.contains(&name)
    }

    fn caller_of(&self, name: &str) -> Option<&str> {
        let position = self.names.iter().position(|&it| it == name)?;
        self.names.get(position + 1).copied()
    }

    fn is_in_goroutine(&self) -> bool {
        self.names.last() == Some(&"runtime.goexit")
    }

    /// What must hold of any stack.
    fn check(&self) {
        // For its last instructions, `gogo` has left one stack and is not yet a frame of the other.
        if self.names.last() == Some(&"gogo") && self.end == End::NoUnwindInfo {
            return;
        }
        assert_eq!(self.end, End::Complete, "{self:?}");
        let is_dropped = self.has("runtime.schedule") || self.has("runtime.execute");
        match *self.names.last().unwrap() {
            "runtime.goexit" => assert!(!is_dropped, "{self:?}"),
            "runtime.mcall" | "runtime.morestack" => {
                assert!(self.names.len() > 1, "{self:?}");
                assert!(!self.has("runtime.copystack"), "{self:?}");
            }
            "runtime.clone" | "runtime.rt0_go" => {}
            _ => assert!(self.has("threadentry"), "{self:?}"),
        }
        if let Some(caller) = self.caller_of("main.descend") {
            assert!(self.has("main.grower"), "{self:?}");
            assert!(
                ["main.descend", "main.grower"].contains(&caller),
                "{self:?}"
            );
        }
        if self.is_in_goroutine() && self.has("runtime.park_m") {
            assert_eq!(
                self.caller_of("runtime.mcall"),
                Some("runtime.gopark"),
                "{self:?}"
            );
        }
        if self.is_in_goroutine() && self.has("runtime.gosched_m") {
            assert!(!self.has("main.parker"), "{self:?}");
        }
    }
}

impl Program {
    fn build(go: &Path, command: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            r#"GO='{}'; {command} -o named "$WORKLOADS/switching.go"; strip -o program named"#,
            go.display()
        );
        walker_harness::shell(folder.path(), &script);
        let symbols = Symbols::of(&folder.path().join("named"));
        Self { folder, symbols }
    }

    /// Shows stacks to `is_wanted` until it has said yes `count` times.
    fn watch(
        &self,
        mode: &str,
        change_thread_pointer: fn(Option<VirtAddr>) -> Option<VirtAddr>,
        count: usize,
        mut is_wanted: impl FnMut(&Stack) -> bool,
    ) {
        let mut command = Command::new(self.folder.path().join("program"));
        let mut sampled = Sampled::start(command.arg(mode).env("GOMAXPROCS", "2"));
        let (mut unwinder, mut frames) = (UserUnwinder::default(), Vec::new());
        let (mut has_started, mut wanted) = (false, 0);
        for _ in 0..MAX_SAMPLES {
            sampled.sample(if has_started { STEPS } else { 1 }, |process, registers| {
                process.thread_pointer = change_thread_pointer(process.thread_pointer);
                frames.clear();
                let end = unwinder.unwind(process, registers, 1024, &mut frames);
                let names = frames.iter().map(|it| self.symbols.name(it)).collect();
                let stack = Stack { names, end };
                has_started |= stack.names.iter().any(|name| name.starts_with("main."));
                wanted += usize::from(has_started && is_wanted(&stack));
            });
            if wanted >= count {
                return;
            }
        }
        panic!("only {wanted} of the {count} stacks that were wanted in `{mode}`");
    }

    fn check_until(&self, mode: &str, count: usize, is_wanted: impl Fn(&Stack) -> bool) {
        self.watch(mode, std::convert::identity, count, |stack| {
            stack.check();
            is_wanted(stack)
        });
    }

    fn check(&self) {
        self.check_until("grow", 1500, |stack| {
            stack.has("runtime.copystack")
                && stack.caller_of("runtime.morestack") == Some("main.descend")
        });
        self.check_until("schedule", 200, |stack| {
            stack.has("runtime.mcall") && (stack.has("main.yielder") || stack.has("main.parker"))
        });
        self.check_until("schedule", 200, |stack| stack.has("runtime.execute"));
        self.check_until("signal", 200, |stack| {
            stack.has("runtime.sigtramp") && stack.has("main.main")
        });
    }
}

#[test]
fn stripped() {
    Program::build(Path::new("go"), PLAIN).check();
}

#[test]
fn stripped_pie() {
    Program::build(Path::new("go"), PIE).check();
}

#[test]
#[ignore = "builds the runtime once more, with cgo"]
fn stripped_pie_from_the_c_linker() {
    Program::build(Path::new("go"), EXTERNAL_PIE).check();
}

#[test]
fn a_goroutine_that_cannot_be_found_is_not_complete() {
    let program = Program::build(Path::new("go"), PLAIN);
    for thread_pointer in [|_| None, |_| Some(VirtAddr(64))] {
        program.watch("grow", thread_pointer, 100, |stack| {
            let is_growing = stack.has("runtime.copystack");
            if is_growing {
                assert_eq!(stack.names.last(), Some(&"runtime.morestack"));
                assert_ne!(stack.end, End::Complete);
            }
            is_growing
        });
    }
}

#[test]
#[ignore = "installs Go from conda-forge"]
fn recent_go() {
    let go = conda_forge("go-nocgo=1.26").join("go");
    for command in [PLAIN, PIE, EXTERNAL_PIE] {
        Program::build(&go, command).check();
    }
}
