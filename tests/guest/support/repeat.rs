//! Repeats a deterministic run while changing all that must not matter.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Ran, Recording, Scratch, VMPROF, workload};

const COLD_RUN: usize = 2;

/// Runs `work` while every core of the host has something else to do.
fn under_load<T>(work: impl FnOnce() -> T) -> T {
    struct Relief<'a>(&'a AtomicBool);
    impl Drop for Relief<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _relief = Relief(&done);
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        work()
    })
}

/// Records a C program and a Python script `runs` times, and requires the same of each run.
///
/// The runs differ in the host's load, the output's name, the caller's environment, the time that
/// stdin takes to arrive and stdout to be read, and the recordings that lie in the folder. The
/// third starts with an empty cache.
pub fn assert_runs_are_identical(scratch: &Scratch, runs: usize, qemu: Option<&str>) -> Recording {
    scratch.compile("gated.c", "gated", &[]);
    std::fs::copy(workload("threads.py"), scratch.path("threads.py")).unwrap();
    // The user's cache may hold another release of the kernel than an empty one would fetch.
    let warm = (runs > COLD_RUN).then(|| tempfile::tempdir().unwrap());
    let run = |index: usize| {
        let output = format!("{}.data", "run".repeat(index + 1));
        let pipeline = format!(
            "(echo one; sleep {index}; echo two) | \"$0\" record --deterministic -U -o {output} \
             sh -c './gated; python3 threads.py; head -c 1200000 /dev/zero' | (sleep {index}; cat)"
        );
        let mut command = scratch.command("bash");
        command
            .args(["-o", "pipefail", "-c", &pipeline, VMPROF])
            .stdin(Stdio::null());
        let cold = tempfile::tempdir().unwrap();
        let cache = if index == COLD_RUN {
            Some(&cold)
        } else {
            warm.as_ref()
        };
        command.envs(cache.map(|cache| ("VMPROF_CACHE", cache.path())));
        command.envs(qemu.map(|qemu| ("VMPROF_QEMU", qemu)));
        let ran = Ran::of(command.env("NOISE", "x".repeat(index * 100))).ok();
        let jsonl = scratch
            .vmprof(&["export", "--format", "jsonl", "-i", &output])
            .ok()
            .text();
        (ran.text(), jsonl, scratch.read(&output))
    };

    let (stdout, jsonl, first) = run(0);
    assert_eq!(first.info["host"], "deterministic");
    assert!(
        stdout.contains(" 15778368") && stdout.contains(" 8\n"),
        "{stdout:.200}"
    );
    assert!(first.of_process("gated").len() >= 300 && first.of_process("python3").len() >= 100);
    for index in 1..runs {
        let again = if index % 2 == 1 {
            under_load(|| run(index))
        } else {
            run(index)
        };
        assert!(again.0 == stdout, "{:.200}\n{stdout:.200}", again.0);
        let difference = jsonl
            .lines()
            .zip(again.1.lines())
            .find(|(one, other)| one != other);
        assert_eq!((difference, again.1.len()), (None, jsonl.len()));
        for digest in ["samples_digest", "inputs_digest"] {
            assert!(first.info[digest].is_string(), "{}", first.info);
            assert_eq!(again.2.info[digest], first.info[digest]);
        }
    }
    first
}
