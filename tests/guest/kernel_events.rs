//! System calls in samples, and the kernel's events as sources, beside the guest's own perf.

use serde_json::Value;

use crate::support::{Recording, Sample, Scratch, share};

const TRACING: &str = "t=/sys/kernel/tracing; mountpoint -q $t || mount -t tracefs none $t; cd $t";

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("kernel_work.c", "kernel_work", &[]);
    scratch
}

fn count(recording: &Recording, event: &str, wanted: impl Fn(&Sample) -> bool) -> u64 {
    let samples =
        recording.select(|it| it.event == event && it.process == "kernel_work" && wanted(it));
    samples.iter().map(|it| it.weight).sum()
}

fn counts_agree_with_the_guests_perf_and_are_split_between_callers(kernel: &str) {
    let scratch = scratch();
    let script = "for work in faults calls pipes; do
        perf stat -x, -o /dev/stdout -e page-faults,raw_syscalls:sys_enter,context-switches ./kernel_work $work 300
    done";
    let events =
        "page-faults,syscalls,syscalls:getppid,context-switches,probe:pipe_write,probe:mutex_lock";
    let script = format!("({TRACING}); {script}");
    let (ran, recording) =
        scratch.record(&["--kernel", kernel, "-e", events, "sh", "-ec", &script]);
    let text = ran.text();
    for (ours, perfs) in [
        ("page-faults", ",page-faults,"),
        ("syscalls", ",raw_syscalls:sys_enter,"),
        ("context-switches", ",context-switches,"),
    ] {
        let lines = text.lines().filter(|it| it.contains(perfs));
        let truth: u64 =
            (lines.map(|it| it.split(',').next().unwrap().parse::<u64>().unwrap())).sum();
        let found = count(&recording, ours, |_| true);
        println!("{ours} on {kernel}: {found}, and {truth} by perf");
        assert!(truth > 1200 && found.abs_diff(truth) * 100 <= truth);
    }

    let split = |event, is_ours: &dyn Fn(&Sample) -> bool| {
        ["often", "seldom"].map(|caller| {
            count(&recording, event, |it| {
                it.is_complete() && it.passes_through(&[caller, "main", "_start"]) && is_ours(it)
            })
        })
    };
    let in_fresh_memory = |it: &Sample| {
        (it.symbols()[0], it.mode.as_str(), it.object.as_deref())
            == ("fault", "user", Some("[anon]"))
            && it.address.as_ref().is_some_and(|it| it.ends_with("000"))
    };
    assert_eq!(split("page-faults", &in_fresh_memory), [900, 300]);
    let is_getppid = |it: &Sample| it.syscall.as_deref() == Some("getppid");
    assert_eq!(split("syscalls", &is_getppid), [900, 300]);
    assert_eq!(split("syscalls:getppid", &|_| true), [900, 300]);
    assert_eq!(
        split("probe:pipe_write", &|it| it.symbols()[0] == "pipe_write"),
        [900, 300]
    );
    // The kernel rewrites the call that this one starts with.
    let in_write = |it: &Sample| it.symbols()[..2] == ["mutex_lock", "pipe_write"];
    assert_eq!(split("probe:mutex_lock", &in_write), [900, 300]);
    let mappings = scratch.vmprof(&["report", "--by", "mapping"]).ok().text();
    assert!(
        mappings.contains("/libc.so.6") && mappings.contains("[stack]"),
        "{mappings}"
    );
}

#[test]
#[ignore = "one kernel for each case is enough for `make test`; `make test-full` runs this"]
fn counts_agree_with_perf_on_6_1() {
    counts_agree_with_the_guests_perf_and_are_split_between_callers("6.1");
}

#[test]
fn counts_agree_with_perf_on_6_12() {
    counts_agree_with_the_guests_perf_and_are_split_between_callers("6.12");
}

/// The workload repeats after four calls, so a fixed place in each period would see one caller.
#[test]
fn a_period_keeps_the_count_and_the_split_beside_a_timer_on_two_vcpus() {
    let scratch = scratch();
    let script = "./kernel_work calls 50000 & ./kernel_work calls 50000; wait";
    let events = [
        "-U",
        "-e",
        "syscalls:getppid,profile-5000",
        "-c",
        "100",
        "--vcpus",
        "2",
    ];
    let (_, recording) = scratch.record(&[&events[..], &["sh", "-ec", script]].concat());
    let calls = |caller| count(&recording, "syscalls:getppid", |it| it.has(caller));
    assert!(calls("main").abs_diff(400_000) <= 200, "{}", calls("main"));
    assert!(
        calls("often").abs_diff(300_000) < 12_000,
        "{}",
        calls("often")
    );

    // Ticks meet the detour too, and every other part of a system call.
    let ticks = recording.select(|it| it.event == "profile-5000" && it.has("call"));
    let is_right = |it: &Sample| {
        let is_in_call = it.has("do_syscall_64") || it.has("entry_SYSCALL_64");
        let is_named = it.syscall.as_deref() == Some("getppid");
        it.is_complete() && (is_named || !is_in_call) && (!is_named || it.mode == "kernel")
    };
    assert!(share(&ticks, 300, is_right) > 99.0);
    let report = scratch
        .vmprof(&["report", "--by", "syscall", "-e", "profile"])
        .ok()
        .text();
    let mut rows = report
        .lines()
        .skip_while(|it| !it.contains("Share"))
        .skip(1);
    assert!(rows.next().unwrap().ends_with("getppid"), "{report}");
    assert!(
        rows.next().unwrap().ends_with("in call ← often ← main"),
        "{report}"
    );
}

#[test]
fn the_guests_own_tracing_of_a_probed_function_sees_every_call_too() {
    let scratch = scratch();
    let script = format!(
        "work=$PWD/kernel_work; {TRACING}
        echo pipe_write >set_ftrace_filter; echo function >current_tracer
        echo p:mine pipe_write >kprobe_events; echo 1 >events/kprobes/mine/enable
        $work pipes 50 >/dev/null
        echo 0 >events/kprobes/mine/enable; grep -c 'pipe_write <-' trace; echo nop >current_tracer
        awk '{{ print $2 }}' kprobe_profile
        $work pipes 50 >/dev/null
        cat /proc/sys/kernel/ftrace_enabled /proc/sys/kernel/tainted"
    );
    let (ran, recording) = scratch.record(&["-e", "probe:pipe_write", "sh", "-ec", &script]);
    assert_eq!(ran.text(), "400\n400\n1\n0\n");
    assert_eq!(
        count(&recording, "probe:pipe_write", Sample::is_complete),
        800
    );
}

#[test]
fn stat_counts_with_no_exit_and_by_process() {
    let scratch = scratch();
    let stat = |options: &[&str], script| {
        let events = [
            "stat",
            "--json",
            "-o",
            "counts",
            "-e",
            "syscalls:getppid,probe:pipe_write",
        ];
        scratch
            .vmprof(&[&events, options, &["sh", "-ec", script]].concat())
            .ok();
        serde_json::from_slice::<Value>(&std::fs::read(scratch.path("counts")).unwrap()).unwrap()
    };
    // The shell makes one such call.
    let whole = stat(&[], "./kernel_work calls 25000");
    assert_eq!(whole["total"]["events"]["syscalls:getppid"], 100_001);
    assert!(whole["total"]["exits"]["port"].as_u64().unwrap() < 1000);

    let each = stat(
        &["--per-process"],
        "./kernel_work calls 50; ./kernel_work pipes 10 >/dev/null",
    );
    let own = |process: usize, event| each["processes"][process]["own"][event].as_u64().unwrap();
    assert_eq!([0, 1, 2].map(|it| own(it, "syscalls:getppid")), [1, 200, 0]);
    assert_eq!(own(2, "probe:pipe_write"), 80);
    assert!(own(2, "context-switches") >= 80);
}

/// Deterministic polls are too far apart for a ring to hold all that comes between them.
#[test]
fn a_flood_of_events_loses_none() {
    let scratch = scratch();
    let (_, recording) = scratch.record(&[
        "--deterministic",
        "-e",
        "syscalls:getppid",
        "./kernel_work",
        "calls",
        "3000",
    ]);
    assert_eq!(
        (recording.samples.len(), recording.count("lost")),
        (12_000, 0)
    );
}

#[test]
fn an_unsafe_or_unknown_function_is_refused_with_the_reason() {
    let scratch = Scratch::new();
    for (function, reason, is_known_early) in [
        ("entry_SYSCALL_64", "half entered", true),
        ("start_kernel", "only while the kernel boots", true),
        ("vfs_rea", "it has vfs_read,", true),
        (
            "ftrace_caller",
            "not known to be a whole function in C",
            true,
        ),
        (
            "native_write_msr",
            "the kernel rewrites its first instructions",
            false,
        ),
    ] {
        let event = format!("probe:{function}");
        let ran = scratch
            .vmprof(&["record", "-e", &event, "echo", "ran"])
            .with_status(125);
        assert!(
            ran.stderr.contains(reason) && ran.stdout.is_empty(),
            "{}",
            ran.stderr
        );
        assert_eq!(scratch.path("vmprof.data").exists(), !is_known_early);
    }
    let ran = scratch
        .vmprof(&["record", "--wakeups", "true"])
        .with_status(125);
    assert!(ran.stderr.contains("add --wall"), "{}", ran.stderr);
}
