//! Simulated counters: beside cachegrind, in samples, under the guest's perf, and in a gate.

use serde_json::Value;

use crate::support::cachegrind::{self, stat};
use crate::support::{Ran, Sample, Scratch, VMPROF, share};

const GEOMETRY: &str = "L1I=32K/8,L1D=32K/8,LL=8M/16";

#[track_caller]
fn assert_within(value: f64, expected: f64, percent: f64) {
    let off = 100.0 * (value / expected - 1.0);
    assert!(
        off.abs() <= percent,
        "{value} is {off:+.2}% from {expected}"
    );
}

#[track_caller]
fn count(counts: &Value, event: &str) -> f64 {
    let count = counts[event].as_f64();
    count.unwrap_or_else(|| panic!("no {event} in {counts}"))
}

fn words(text: &str) -> Vec<&str> {
    text.split(' ').collect()
}

#[test]
fn c_rust_and_python_count_as_under_cachegrind() {
    let scratch = Scratch::new();
    cachegrind::compile_programs(&scratch);
    // With Python's own allocator, the size of the environment moves this count by 1.2%.
    let python = [
        "env",
        "PYTHONMALLOC=malloc",
        "python3",
        "-S",
        "-c",
        "print(sum(len(str(n)) for n in range(100000)))",
    ];
    for (command, misses_a_lot) in [
        (&["./matrix", "columns"][..], true),
        (&["./lookups", "100000"], true),
        (&python, false),
    ] {
        let ours = stat(&scratch, &format!("-e {}", cachegrind::EVENTS), command);
        let theirs = cachegrind::simulate(&scratch, "cachegrind", command);
        let [instructions, misses, loads, ..] = cachegrind::side_by_side(&ours, &theirs);
        println!("{command:?}: {instructions:?} {misses:?} {loads:?}");
        assert_within(instructions.0, instructions.1, 1.0);
        assert_within(loads.0, loads.1, 1.0);
        if misses_a_lot {
            assert_within(misses.0, misses.1, 2.0);
        }
        assert_eq!(ours["simulation"]["cache"], GEOMETRY);
        assert_eq!(ours["events"][0]["source"], "simulated");
    }
}

#[test]
fn a_process_is_counted_to_the_instruction_through_faults_and_exits() {
    let scratch = Scratch::new();
    scratch.compile("exact.S", "exact", &["-nostdlib", "-static"]);
    let events =
        "instructions:u,branches:u,L1-dcache-stores:u,instructions:k,instructions,tsc-ticks";
    let counts = stat(
        &scratch,
        &format!("--per-process -e {events}"),
        &["sh", "-c", "exec env ./exact"],
    );
    let whole = &counts["total"]["events"];
    let parts = count(whole, "instructions:u") + count(whole, "instructions:k");
    assert_eq!(parts, count(whole, "instructions"));
    assert!(count(&counts["processes"][0]["own"], "tsc-ticks") > 0.0);

    // Perf starts counting at the exec, and so sees nothing of the process before it.
    let perf = "perf stat -x, -o /dev/stdout -e instructions:u,branches:u,r039f:u ./exact";
    let ran = scratch
        .vmprof(&words(&format!("run --host emulated --simulate {perf}")))
        .ok();
    assert_eq!(perfs_counts(&ran.text()), [3506.0, 501.0, 1000.0]);
}

fn perfs_counts(output: &str) -> Vec<f64> {
    let counts = output
        .lines()
        .filter_map(|line| line.split_once(',')?.0.parse().ok());
    counts.collect()
}

#[test]
fn lines_are_shared_by_physical_address_and_not_by_virtual() {
    const LINES_VISITED: f64 = 200.0 * 2560.0;
    let scratch = Scratch::new();
    scratch.compile("neighbours.c", "neighbours", &[]);
    let options = "--per-process --cache L1I=256K/64,L1D=256K/64 \
        -e L1-dcache-load-misses:u,L1-icache-load-misses:u";
    let script = "for kind in data code; do for way in private shared; do ./neighbours $kind $way; done; done";
    let counts = stat(&scratch, options, &["sh", "-ec", script]);
    let processes = counts["processes"].as_array().unwrap();
    let missed: Vec<_> = (processes.iter())
        .filter(|it| it["parent_pid"] == processes[0]["pid"])
        .map(|it| {
            ["d", "i"].map(|kind| count(&it["total"], &format!("L1-{kind}cache-load-misses:u")))
        })
        .map(|misses| misses.map(|count| (10.0 * count / LINES_VISITED).round() / 10.0))
        .collect();
    assert_eq!(missed, [[1.0, 0.0], [0.0, 0.0], [0.0, 1.0], [0.0, 0.0]]);
}

#[test]
fn samples_land_on_the_guilty_instruction_with_its_own_stack() {
    let scratch = Scratch::new();
    scratch.compile("turns.c", "turns", &[]);
    scratch.compile("tiny_calls.c", "tiny_calls", &[]);
    scratch.sh("cp turns cache; cp turns branches");
    // The second `tiny_calls` runs the first one's translations, at another address.
    let script = "./cache cache 600; ./branches branches 600; ./tiny_calls 1; ./tiny_calls 2000000";
    let options =
        "--host emulated -U -F 3000 -e instructions,cache-misses:u,branch-misses:u,branch-misses";
    let (_, recording) = scratch.record(&[&words(options)[..], &["sh", "-ec", script]].concat());
    let of = |process: &str, event: &str| {
        recording.select(|it| {
            it.process == process && it.event == event && it.mode == "user" && it.has("main")
        })
    };
    let in_guilty = |it: &Sample| it.symbols().starts_with(&["guilty", "main"]);
    assert!(share(&of("cache", "cache-misses:u"), 50, in_guilty) >= 95.0);
    assert!(share(&of("branches", "branch-misses:u"), 50, in_guilty) >= 95.0);
    let by_instructions = share(&of("branches", "instructions"), 60, in_guilty);
    assert!((30.0..70.0).contains(&by_instructions), "{by_instructions}");

    let is_among = |stacks: &'static [&str]| {
        move |sample: &Sample| {
            let stack = sample.symbols().join(" ");
            sample.is_complete() && stacks.contains(&stack.split(" __libc").next().unwrap())
        }
    };
    let anywhere = &[
        "main",
        "choose main",
        "left choose main",
        "right choose main",
        "leaf left choose main",
    ];
    assert_eq!(
        share(&of("tiny_calls", "instructions"), 100, is_among(anywhere)),
        100.0
    );
    let unpredictable = is_among(&["choose main", "right choose main"]);
    assert!(share(&of("tiny_calls", "branch-misses:u"), 100, unpredictable) >= 98.0);
    let kernels = recording.select(|it| it.mode == "kernel" && it.pid != 0);
    assert!(share(&kernels, 50, |it| it.is_complete() && it.frames[0].kernel) >= 95.0);

    let guilty_lines = |process, event, symbol| -> Vec<String> {
        let arguments = ["annotate", "--process", process, "-e", event, symbol];
        let text = scratch.vmprof(&arguments).ok().text();
        let is_hot = |line: &&str| {
            let share = line.trim().split_once('%').map(|it| it.0.parse::<f64>());
            share.is_some_and(|share| share.is_ok_and(|share| share > 10.0))
        };
        text.lines().filter(is_hot).map(String::from).collect()
    };
    for (process, event, symbol, instruction) in [
        ("cache", "cache-misses:u", "guilty", "*8]"),
        ("branches", "branch-misses:u", "guilty", " j"),
        ("tiny_calls", "branch-misses:u", "choose", " call "),
    ] {
        let lines = guilty_lines(process, event, symbol);
        assert!(
            matches!(&lines[..], [only] if only.contains(instruction)),
            "{lines:?}"
        );
    }
}

fn guests_perf(machine: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("turns.c", "turns", &[]);
    let work = "./turns cache 400; ./turns branches 400";
    let events = [
        "instructions:u",
        "cache-misses:u",
        "branch-misses:u",
        "L1-dcache-load-misses:u",
    ];
    // Perf would spend a billion instructions on the kernel's names.
    let script = format!(
        "mount --bind /dev/null /proc/kallsyms
        perf stat -x, -o /dev/stdout -e {},cycles:u sh -c '{work}'
        perf record -q -N -B --no-bpf-event -o /tmp/data -e cache-misses:u -c 3001 ./turns cache 300
        perf script -i /tmp/data -F ip,sym
        perf record -q -N -B --no-bpf-event -o /tmp/data -e branch-misses ./turns branches 1500
        perf report -i /tmp/data --stdio --sort sym | grep -m1 '%.*]'",
        events.join(",")
    );
    let run = format!("run --host emulated --simulate {machine} -- sh -ec");
    let ran = scratch
        .vmprof(&[&words(&run)[..], &[&script]].concat())
        .ok();
    assert!(
        ran.stderr
            .contains(&format!("simulated, with caches {GEOMETRY}"))
    );

    let options = format!(
        "{machine} --per-process -e {},estimated-cycles:u",
        events.join(",")
    );
    let ours = stat(&scratch, &options, &["sh", "-c", work]);
    let theirs = perfs_counts(&ran.text());
    assert_eq!(theirs.len(), 5, "{}", ran.text());
    for (event, theirs) in events.into_iter().chain(["estimated-cycles:u"]).zip(theirs) {
        assert_within(theirs, count(&ours["processes"][0]["total"], event), 2.0);
    }
    let samples_in = |symbol| ran.text().lines().filter(|it| it.ends_with(symbol)).count();
    let [guilty, innocent] = [" guilty", " innocent"].map(samples_in);
    assert!(
        guilty >= 40 && guilty >= 19 * innocent,
        "{guilty} to {innocent}"
    );
    // At perf's default frequency, and with the kernel's misses.
    let text = ran.text();
    let (share, hottest) = text.lines().last().unwrap().split_once('%').unwrap();
    assert!(
        hottest.contains(" guilty") && share.trim().parse::<f64>().unwrap() >= 90.0,
        "{share}%{hottest}"
    );
    scratch
}

#[test]
fn the_guests_perf_agrees_on_the_amd_model() {
    guests_perf("--vcpus 1");
}

#[test]
#[ignore = "one model is enough for `make test`; `make test-full` runs this"]
fn the_guests_perf_agrees_on_the_intel_model_and_each_vcpu_has_its_own_counts() {
    let machine = "--vcpus 2 --pmu-model intel";
    let scratch = guests_perf(machine);
    let script = "taskset 1 ./turns cache 300 & taskset 2 ./turns branches 300; wait";
    let options = format!("{machine} --per-cpu -I 10 -e branch-misses:u,L1-dcache-load-misses:u");
    let counts = stat(&scratch, &options, &["sh", "-ec", script]);
    let intervals = counts["intervals"].as_array().unwrap();
    assert!(intervals.len() >= 3);
    for (event, busy, expected) in [
        ("L1-dcache-load-misses:u", 0, 525e3),
        ("branch-misses:u", 1, 262e3),
    ] {
        let on = |counts: &Value, cpu: usize| count(&counts["cpus"][cpu]["events"], event);
        // Starting the programs adds some.
        assert!(
            (0.99 * expected..expected + 40e3).contains(&on(&counts, busy)),
            "{counts}"
        );
        assert!(on(&counts, 1 - busy) < expected / 10.0);
        assert_eq!(
            intervals.iter().map(|it| on(it, busy)).sum::<f64>(),
            on(&counts, busy)
        );
    }
}

fn record_matrix(scratch: &Scratch, options: &str, file: &str, way: &str) -> Value {
    let record =
        format!("record --deterministic -e estimated-cycles {options}-o {file} ./matrix {way}");
    scratch.vmprof(&words(&record)).ok();
    scratch.read(file).info
}

#[test]
fn a_gate_on_estimated_cycles_repeats_and_sees_the_order_of_a_matrix() {
    let (scratch, outputs) = (Scratch::new(), Scratch::new());
    scratch.compile("matrix.c", "matrix", &[]);
    let [rows, again, columns, other] =
        ["rows", "again", "columns", "other"].map(|it| outputs.path(it).display().to_string());
    let first = record_matrix(&scratch, "", &rows, "rows");
    let second = record_matrix(&scratch, "", &again, "rows");
    assert_eq!(first["samples_digest"], second["samples_digest"]);
    record_matrix(&scratch, "", &columns, "columns");
    let check =
        |new: &str| scratch.vmprof(&["check", "--max-regression", "5", "--baseline", &rows, new]);
    check(&again).ok();
    let verdict = check(&columns).with_status(3).text();
    let blamed = verdict.lines().nth(1).unwrap();
    assert!(
        blamed.ends_with(" in sum at matrix.c:10") && verdict.contains(GEOMETRY),
        "{verdict}"
    );

    record_matrix(&scratch, "--cache LL=32M ", &other, "rows");
    let refusal = scratch
        .vmprof(&["diff", &rows, &other])
        .with_status(1)
        .stderr;
    assert!(
        refusal.contains("LL=8M/16") && refusal.contains("LL=32M/16"),
        "{refusal}"
    );
}

#[test]
#[ignore = "it boots twice; `make test-full` runs it"]
fn a_deterministic_simulation_is_the_same_with_no_snapshot() {
    let scratch = Scratch::new();
    scratch.compile("matrix.c", "matrix", &[]);
    let digest =
        |options| record_matrix(&scratch, options, "vmprof.data", "rows")["samples_digest"].clone();
    assert_eq!(digest(""), digest("--cold "));
}

#[test]
fn what_cannot_be_simulated_is_refused_with_the_fix() {
    let scratch = Scratch::new();
    for (options, expected) in [
        ("run --host kvm --simulate", "leave out `--host kvm`"),
        (
            "stat --simulate --pmu-model intel --per-process -e branches:u,branches:k,cache-misses,LLC-loads,branch-misses",
            "at most 4",
        ),
        ("run --cache LL=3M/16", "the nearest is 2M/16"),
        ("stat --host emulated --simulate -e r76", "cannot count r76"),
        (
            "stat --host emulated --per-process -e instructions:u,instructions:k,branches:u,branches:k,cache-misses:u,cache-misses:k,cycles",
            "at most 6",
        ),
    ] {
        let ran = scratch
            .vmprof(&words(&format!("{options} true")))
            .with_status(125);
        assert!(ran.stderr.contains(expected), "{options}: {}", ran.stderr);
    }

    scratch.sh("printf '#!/bin/sh\\necho QEMU emulator version 8.2.2\\n' >qemu; chmod +x qemu");
    let mut vmprof = scratch.command(VMPROF);
    vmprof.env("VMPROF_QEMU", scratch.path("qemu"));
    let ran =
        Ran::of(vmprof.args(words("stat --host emulated -e instructions true"))).with_status(125);
    assert!(
        ran.stderr.contains("QEMU 8.2.2") && ran.stderr.contains("unset VMPROF_QEMU"),
        "{}",
        ran.stderr
    );
}
