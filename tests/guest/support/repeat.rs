//! Repeats a deterministic run while changing all that must not matter.

use std::process::Stdio;

use super::{Ran, Recording, Scratch, VMPROF, under_load, workload};

const EMPTY_CACHE_RUN: usize = 2;

/// Records a C program and a Python script `runs` times, and requires the same of each run.
///
/// The runs differ in the host's load, the output's name, the caller's environment, the time that
/// stdin takes to arrive and stdout to be read, and the recordings that lie in the folder. The
/// third starts with an empty cache, and every fourth is `--cold`.
pub fn assert_runs_are_identical(
    scratch: &Scratch,
    runs: usize,
    vcpus: u8,
    qemu: Option<&str>,
) -> Recording {
    scratch.compile("gated.c", "gated", &["-DTURNS=2"]);
    std::fs::copy(workload("threads.py"), scratch.path("threads.py")).unwrap();
    // The user's cache may hold another release of the kernel than an empty one would fetch.
    let warm = (runs > EMPTY_CACHE_RUN).then(|| tempfile::tempdir().unwrap());
    let run = |index: usize| {
        let output = format!("{}.data", "run".repeat(index + 1));
        let start = if index % 4 == 3 { "--cold" } else { "" };
        let pipeline = format!(
            "(echo one; sleep {index}; echo two) | \"$0\" record --deterministic -U -o {output} \
             -F 2999 --vcpus {vcpus} {start} \
             sh -c './gated & python3 threads.py; wait; head -c 1200000 /dev/zero' | (sleep {index}; cat)"
        );
        let mut command = scratch.command("bash");
        command
            .args(["-o", "pipefail", "-c", &pipeline, VMPROF])
            .stdin(Stdio::null());
        let empty = tempfile::tempdir().unwrap();
        let cache = if index == EMPTY_CACHE_RUN {
            Some(&empty)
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
