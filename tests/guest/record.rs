//! The main job: profiles whose truth is known, and the options that choose what is sampled.

use crate::support::{KERNELS, Recording, Sample, Scratch, share};

fn assert_split(recording: &Recording) {
    let in_leaf = recording.select(|sample| sample.mode == "user" && sample.has("leaf"));
    for (caller, truth) in [("half", 50.0), ("three_tenths", 30.0), ("fifth", 20.0)] {
        // With this many samples, 3 points are 4.2 standard errors at the least.
        let found = share(&in_leaf, 5000, |sample| {
            sample.passes_through(&["leaf", caller, "main"])
        });
        assert!((found - truth).abs() <= 3.0, "{caller} has {found:.1}%");
    }
}

fn assert_system_calls_reach_their_callers(recording: &Recording) {
    for (call, caller) in [
        ("ksys_read", "calls_read"),
        ("__x64_sys_getrandom", "calls_getrandom"),
    ] {
        // The loader reads, and malloc asks for random bytes, but neither of them for long.
        let inside = recording.select(|sample| sample.process == "split" && sample.has(call));
        let right = share(&inside, 300, |sample| {
            sample.is_complete() && sample.passes_through(&[call, "do_syscall_64", caller, "main"])
        });
        assert!(right >= 99.0, "{call}: {right:.1}%");
    }
}

fn assert_named_in_full(recording: &Recording) {
    let samples = recording.of_process("split");
    let frames = || samples.iter().flat_map(|sample| &sample.frames);
    let named = |symbol: &str| {
        let found = frames().find(|frame| frame.symbol.as_deref() == Some(symbol));
        found.unwrap_or_else(|| panic!("no frame is in {symbol}"))
    };
    assert!(named("read_all").inlined && !named("calls_read").inlined);
    assert!(named("half").file.as_ref().unwrap().ends_with("split.c"));
    assert_eq!(named("half").line, Some(19));
    // A static function, which only the separate debug file names.
    assert!(
        named("__libc_start_call_main")
            .module
            .ends_with("/libc.so.6")
    );

    let in_vdso = recording.select(|sample| {
        sample.process == "split" && sample.frames.iter().any(|f| f.module == "[vdso]")
    });
    assert!(share(&in_vdso, 20, |sample| sample.has("main")) >= 99.0);
}

fn profiles_known_programs(kernel: &str) {
    let scratch = Scratch::new();
    scratch.compile("split.c", "split", &[]);
    let script = "./split 1.25 0.5
        head -c 120000 /dev/urandom | xz >/dev/null
        python3 -c 'import json
for _ in range(40): json.loads(json.dumps({str(n): [n] for n in range(500)}))'
        sqlite3 :memory: 'create table t as with recursive n(i) as
            (select 1 union all select i + 1 from n limit 8000) select i, hex(randomblob(9)) h from n;
            create index x on t(h); select count(distinct substr(h, 1, 5)) > 0 from t'";
    let (ran, recording) =
        scratch.record_densely(&["--kernel", kernel, "--guest-user", "--", "sh", "-c", script]);
    assert_eq!(ran.text(), "1\n");
    assert!(
        recording.info["kernel"]
            .as_str()
            .unwrap()
            .starts_with(&format!("{kernel}."))
    );

    assert_split(&recording);
    assert_system_calls_reach_their_callers(&recording);
    assert_named_in_full(&recording);
    for program in ["python3", "xz", "sqlite3"] {
        let whole = share(&recording.of_process(program), 200, Sample::is_complete);
        assert!(whole >= 99.0, "{program}: {whole:.1}%");
    }
}

#[test]
#[ignore = "one kernel for each case is enough for `make test`; `make test-full` runs this"]
fn profiles_known_programs_on_6_1() {
    profiles_known_programs("6.1");
}

#[test]
fn profiles_known_programs_on_6_12() {
    profiles_known_programs("6.12");
}

/// Without `--guest-user`.
fn samples_hold_one_mode(kernel: &str) {
    let scratch = Scratch::new();
    scratch.compile("split.c", "split", &[]);
    let script = "./split 0.1 0.1; sleep 0.3";
    scratch
        .vmprof(&[
            "record", "--kernel", kernel, "-o", "%c.data", "/bin/sh", "-c", script,
        ])
        .ok();
    let recording = scratch.read("sh.data");
    for (mode, kernel) in [("kernel", true), ("user", false)] {
        let samples = recording.select(|sample| sample.mode == mode);
        let pure = |sample: &Sample| sample.frames.iter().all(|frame| frame.kernel == kernel);
        assert_eq!(share(&samples, 50, pure), 100.0);
    }
    assert!(recording.select(|sample| sample.mode == "idle").is_empty());
    assert!(recording.count("idle") >= 200, "{}", recording.info);
    assert!(
        recording
            .samples
            .iter()
            .all(|sample| sample.event == "profile-997")
    );
    assert!(
        recording
            .samples
            .iter()
            .all(|sample| sample.weight == 1_003_009)
    );
}

#[test]
fn samples_hold_one_mode_on_6_1() {
    samples_hold_one_mode("6.1");
}

#[test]
fn samples_hold_one_mode_on_6_12() {
    samples_hold_one_mode("6.12");
}

#[test]
fn a_boot_profile_shows_start_kernel_and_initcalls() {
    let (_, recording) =
        Scratch::new().record_densely(&["--boot", "--idle", "--vcpus", "2", "true"]);
    let early = recording.select(|sample| sample.passes_through(&["setup_arch", "start_kernel"]));
    assert!(!early.is_empty());
    let initcalls = recording.select(|sample| sample.has("do_one_initcall") && sample.pid == 1);
    assert!(share(&initcalls, 50, Sample::is_complete) >= 99.0);
    assert!(initcalls.iter().any(|sample| sample.has("acpi_init")));
    assert!(
        recording
            .samples
            .iter()
            .any(|sample| sample.cpu == 1 && sample.mode == "idle")
    );
    assert_eq!(recording.count("idle"), 0);
}

#[test]
fn the_idle_task_unwinds_through_boot_code_that_has_been_freed() {
    for kernel in KERNELS {
        let (_, recording) = Scratch::new().record(&["--kernel", kernel, "--idle", "sleep", "0.6"]);
        let idle = recording.select(|sample| sample.mode == "idle");
        let is_whole = |sample: &Sample| {
            sample.is_complete() && sample.passes_through(&["do_idle", "start_kernel"])
        };
        assert_eq!(share(&idle, 200, is_whole), 100.0);
    }
}

#[test]
fn wall_shows_a_program_asleep_three_quarters_of_the_time() {
    let scratch = Scratch::new();
    scratch.compile("nap.c", "nap", &[]);
    // In instruction time, so that the truth holds however loaded the host is.
    let (_, recording) =
        scratch.record_densely(&["--deterministic", "--wall", "-U", "--workload", "./nap"]);
    let weight_in = |caller: &str, mode: &str| {
        let samples = recording.select(|sample| sample.passes_through(&[caller, "main"]));
        samples
            .iter()
            .filter(|sample| sample.mode == mode)
            .map(|sample| sample.weight as f64)
            .sum::<f64>()
    };
    let all: f64 = recording
        .samples
        .iter()
        .map(|sample| sample.weight as f64)
        .sum();
    let (asleep, awake) = (
        100.0 * weight_in("rests", "sleeping") / all,
        100.0 * weight_in("works", "user") / all,
    );
    assert!(
        (asleep - 75.0).abs() <= 5.0 && (awake - 25.0).abs() <= 5.0,
        "{asleep:.1} {awake:.1}"
    );
    let sleeping = recording.select(|sample| sample.has("rests") && sample.mode == "sleeping");
    assert_eq!(
        share(&sleeping, 100, |sample| sample.has("do_nanosleep")),
        100.0
    );
}

#[test]
fn delay_depth_and_cpu_narrow_what_is_sampled() {
    let spin = "for cpu in 0 1; do taskset -c $cpu sh -c 'while :; do :; done' & done; wait";
    let options = [
        "--vcpus",
        "2",
        "-C",
        "1",
        "--depth",
        "1",
        "-D",
        "150ms",
        "--duration",
        "300ms",
    ];
    let (_, recording) =
        Scratch::new().record_densely(&[&options[..], &["sh", "-c", spin]].concat());
    let all = recording.select(|_| true);
    assert_eq!(share(&all, 200, |sample| sample.cpu == 1), 100.0);
    assert_eq!(
        share(&all, 200, |sample| sample
            .frames
            .iter()
            .filter(|f| !f.inlined)
            .count()
            == 1),
        100.0
    );
    let duration_ns = recording.info["duration_ns"].as_u64().unwrap();
    let sampled_ns = all.last().unwrap().time_ns - all[0].time_ns;
    assert!(duration_ns >= 300_000_000 && sampled_ns <= duration_ns - 143_000_000);
}
