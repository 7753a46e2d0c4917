//! The virtual PMU under Debian's perf, sampling on counters and timers, and `vmprof stat`.

use std::collections::HashMap;
use std::fs;

use serde_json::Value;

use crate::support::{Ran, Sample, Scratch, VMPROF, share, workload};

const TIME_NOTICE: &str = "so cycle counters measure time";

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("counted.c", "counted", &[]);
    scratch
}

/// Runs on two vCPUs of the emulated host, whose sources are the same on every machine.
fn emulated(scratch: &Scratch, test_pmu: &str, options: &str, script: &str) -> Ran {
    let mut vmprof = scratch.command(VMPROF);
    vmprof
        .env("VMPROF_TEST_PMU", test_pmu)
        .args(options.split(' '));
    vmprof.args(["--host", "emulated", "--vcpus", "2", "--timeout", "15m"]);
    Ran::of(vmprof.args(["--", "sh", "-ec", script])).ok()
}

/// A script's lines of "NAME VALUE".
struct Results(HashMap<String, String>);

impl Results {
    fn of(ran: &Ran) -> Self {
        let text = ran.text();
        println!("{text}{}", ran.stderr);
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        Self(
            pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    fn number(&self, name: &str) -> f64 {
        self.0[name].trim().parse().unwrap()
    }
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!(
        (value - expected).abs() <= tolerance,
        "{value} is not {expected} ± {tolerance}"
    );
}

fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is no number"))
}

fn json(scratch: &Scratch, name: &str) -> Value {
    let text = fs::read_to_string(scratch.path(name)).unwrap();
    println!("{text}");
    serde_json::from_str(&text).unwrap()
}

fn guest_perf(kernel: &str, test_pmu: &str, driver: &str) -> (Ran, Results) {
    let scratch = scratch();
    scratch.compile("pmu_noise.c", "pmu_noise", &[]);
    fs::copy(workload("guest_perf.sh"), scratch.path("script")).unwrap();
    let options = format!("run --kernel {kernel}");
    let ran = emulated(&scratch, test_pmu, &options, ". ./script");
    let results = Results::of(&ran);
    let number = |name| results.number(name);

    assert!(results.0["driver"].ends_with(driver));
    assert_eq!(results.0.get("complaint"), None);
    assert_eq!(ran.stderr.matches(TIME_NOTICE).count(), 1);
    assert!(number("user-rdpmc") == 0.0 && number("read-count") > 0.0);

    // Here the work is measured by the guest's own clock. The deterministic test counts its steps.
    let rate = |run: &str| {
        results.number(&format!("{run}-cycles")) / results.number(&format!("{run}-task-clock"))
    };
    assert_near(rate("twice") / rate("once"), 1.0, 0.25);
    let asleep = 1000.0 * rate("twice");
    assert_near(number("asleep-cycles") / asleep, 0.0, 0.05);

    let (user, kernel) = (number("split-cycles:u"), number("split-cycles:k"));
    assert_near(user / (user + kernel), number("user-share"), 0.05);

    assert!(number("hot") >= 50.0);
    assert_near(number("hot") / (number("hot") + number("cold")), 0.9, 0.1);
    assert!(number("samples") >= 20.0);
    assert_eq!(number("samples"), number("recorded-pmis"));
    assert!(number("period-one-pmis") >= 10.0);
    assert!(number("noise-accepted") >= 400.0 && number("noise-refused") >= 400.0);
    (ran, results)
}

fn amd_driver(kernel: &str) {
    let (ran, results) = guest_perf(kernel, "", "core perfctr, AMD PMU driver.");
    assert_eq!(results.number("missing-instructions"), 0.0);
    assert!(
        ran.stderr
            .contains("asked to count instructions, which will read 0")
    );
}

fn intel_driver(kernel: &str) {
    let (_, results) = guest_perf(kernel, "intel", "Intel PMU driver.");
    assert_eq!(results.0["missing-instructions"], "<not-supported>");
}

#[test]
#[ignore = "one kernel for each case is enough for `make test`; `make test-full` runs this"]
fn amd_driver_on_6_1() {
    amd_driver("6.1");
}

#[test]
fn amd_driver_on_6_12() {
    amd_driver("6.12");
}

#[test]
#[ignore = "one model is enough for `make test`; `make test-full` runs this"]
fn intel_driver_on_6_1() {
    intel_driver("6.1");
}

#[test]
#[ignore = "one model is enough for `make test`; `make test-full` runs this"]
fn intel_driver_on_6_12() {
    intel_driver("6.12");
}

/// vmprof samples meanwhile, so the sleeping vCPU is kicked a thousand times a second.
#[test]
fn cycles_double_for_twice_the_work_and_stand_still_in_a_sleep() {
    let script =
        "for what in './counted spin 1' './counted spin 50' './counted spin 100' '-a sleep 1'
        do perf stat -x ' ' -e cycles $what 2>&1; done";
    let (ran, _) = scratch().record(&["--deterministic", "sh", "-ec", script]);
    let count = |line: &str| line.split(' ').next().unwrap().parse().unwrap();
    let cycles: Vec<f64> = ran.text().lines().map(count).collect();
    println!("{cycles:?}");
    assert_near(cycles[2] / cycles[1], 2.0, 0.05);
    // A deterministic TSC ticks once a nanosecond.
    assert_near(cycles[3] / 1e9, 0.0, 0.005);
}

/// The guest's legacy AMD driver and vmprof both sample, on perf events of the host.
#[test]
fn host_perf_events_drive_both_profilers_at_once() {
    let scratch = scratch();
    let script = "dmesg | sed -n 's/.*Performance Events:/driver/p'
        mount --bind /dev/null /proc/kallsyms
        perf record -q -N -B --no-bpf-event -o /tmp/data -e cycles -c 1000000 ./counted spin 60
        perf script -i /tmp/data -F ip,sym | awk '/ hot$/ { hot++ } END { print \"samples\", NR; print \"hot\", hot }'";
    let options = "record -e task-clock -c 800000";
    let results = Results::of(&emulated(
        &scratch,
        "amd-legacy,task-clock",
        options,
        script,
    ));
    assert_eq!(results.0["driver"].trim(), "AMD PMU driver.");
    assert!(results.number("hot") > results.number("samples") / 2.0);

    let recording = scratch.read("vmprof.data");
    assert_eq!(
        recording.info["pmis"].as_f64(),
        Some(results.number("samples"))
    );
    let samples = recording.of_process("counted");
    let in_user_mode =
        recording.select(|sample| sample.process == "counted" && sample.mode == "user");
    assert!(
        share(&in_user_mode, 100, |sample| sample
            .passes_through(&["hot", "main"]))
            > 70.0
    );
    assert!(
        samples
            .iter()
            .all(|sample| sample.event == "task-clock" && sample.weight == 800_000)
    );
    assert_near(
        samples.len() as f64 * 4.0 / (results.number("samples") * 5.0),
        1.0,
        0.3,
    );
}

#[test]
#[ignore = "it needs a boot of its own; `make test-full` runs it"]
fn timers_and_counters_sample_together_beside_the_nmi_watchdog() {
    let scratch = scratch();
    let script = "taskset 1 ./counted spin 360; taskset 2 ./counted spin 360
        echo watchdog $(cat /proc/sys/kernel/nmi_watchdog)
        awk '$1 == \"PMI:\" { print \"pmis\", $2 + $3 }' /proc/interrupts
        dmesg | grep -i -E 'hard lockup|unknown reason|unchecked MSR' | sed 's/^/complaint /'";
    let options = "record -e profile-199 -e tick-20ms -e cycles:u -F 200 --idle \
        --append nmi_watchdog=1 --append watchdog_thresh=1";
    let results = Results::of(&emulated(&scratch, "", options, script));
    assert_eq!(
        (results.number("watchdog"), results.0.get("complaint")),
        (1.0, None)
    );
    assert!(results.number("pmis") >= 2.0);

    let recording = scratch.read("vmprof.data");
    let of =
        |event: &str, cpu| recording.select(|sample| sample.event == event && sample.cpu == cpu);
    // Ticks that found the host at work are in the accounting, not among the samples.
    let seconds = number(&recording.info["duration_ns"]) / 1e9;
    let timed = [
        of("profile-199", 0),
        of("profile-199", 1),
        of("tick-20ms", 0),
    ];
    let fired = timed.iter().map(Vec::len).sum::<usize>() as f64;
    let missed = number(&recording.info["missed_ticks"]) + number(&recording.info["host_ticks"]);
    assert_near((fired + missed) / seconds, 2.0 * 199.0 + 50.0, 15.0);
    assert!(of("tick-20ms", 1).is_empty());
    for (samples, hertz) in timed.iter().zip([199.0, 199.0, 50.0]) {
        let mut gaps: Vec<_> = samples
            .windows(2)
            .map(|it| it[1].time_ns - it[0].time_ns)
            .collect();
        gaps.sort_unstable();
        assert_near(1e9 / gaps[gaps.len() / 2] as f64 / hertz, 1.0, 0.05);
        assert!(samples.iter().any(|sample| sample.late_ns > 0));
    }

    for cpu in 0..2 {
        let counted = of("tsc-ticks:u", cpu);
        let is_right =
            |sample: &Sample| sample.mode == "user" && sample.weight == counted[0].weight;
        assert_eq!(share(&counted, 100, is_right), 100.0);
    }
}

#[test]
fn stat_accounts_for_cpus_intervals_and_processes() {
    let scratch = scratch();
    scratch.sh("cp counted small; cp counted large; seq 10000 >counts.json");
    let script = "taskset 1 ./small spin 10; (taskset 2 ./large spin 100; true); sleep 1";
    let options = "stat -e cycles,cycles:u,cycles:k,task-clock --per-cpu --per-process -I 500 \
        --json -o counts.json";
    emulated(&scratch, "", options, script);
    let stat = json(&scratch, "counts.json");
    let (total, list) = (&stat["total"], |name: &str| stat[name].as_array().unwrap());
    let event = |counts: &Value, name: &str| number(&counts["events"][name]);

    assert_eq!(stat["events"][0]["source"], "tsc");
    let split = event(total, "tsc-ticks:u") + event(total, "tsc-ticks:k");
    assert_near(split, event(total, "tsc-ticks"), 4.0);
    let (run_ns, paused_ns) = (number(&total["run_ns"]), number(&total["paused_ns"]));
    assert!((0.95 * run_ns..run_ns + paused_ns).contains(&event(total, "task-clock")));
    assert!(event(total, "context-switches") >= 5.0 && event(total, "page-faults") >= 100.0);
    assert!(number(&total["exits"]["mmio"]) > 0.0 && number(&total["exits"]["msr_read"]) > 0.0);
    for cpu in list("cpus") {
        let times = ["run_ns", "idle_ns", "paused_ns", "stolen_ns"].map(|time| number(&cpu[time]));
        assert_near(
            times.iter().sum::<f64>() / number(&stat["duration_ns"]),
            1.0,
            0.05,
        );
        assert!(number(&cpu["idle_ns"]) > 0.7e9);
    }
    assert!(event(&list("cpus")[1], "tsc-ticks:u") > 2.0 * event(&list("cpus")[0], "tsc-ticks:u"));

    let intervals = list("intervals");
    assert_near(
        intervals.len() as f64,
        number(&stat["duration_ns"]) / 5e8,
        1.5,
    );
    for name in ["tsc-ticks", "task-clock", "context-switches", "page-faults"] {
        let parts = intervals
            .iter()
            .map(|interval| event(&interval["total"], name));
        assert_eq!(parts.sum::<f64>(), event(total, name), "{name}");
    }

    let processes = list("processes");
    let ticks = |process: &Value, kind: &str| number(&process[kind]["tsc-ticks"]);
    let own = |name: &str| {
        ticks(
            processes.iter().find(|it| it["name"] == name).unwrap(),
            "own",
        )
    };
    assert!(own("large") > 3.0 * own("small") && own("large") > 3.0 * own("sleep"));
    let command = &processes[0];
    let all: f64 = processes.iter().map(|process| ticks(process, "own")).sum();
    assert_eq!((processes.len(), ticks(command, "total")), (5, all));
    assert!((0.5..=1.0).contains(&(all / event(total, "tsc-ticks"))));
}

#[test]
fn stat_as_text_keeps_the_status_and_the_guest_has_no_pmu_when_it_is_off() {
    let script = "dmesg | grep -c 'PMU driver'; sleep 0.3; exit 7";
    let options = [
        "stat", "--host", "emulated", "--pmu", "off", "-I", "100", "sh", "-c", script,
    ];
    let ran = Scratch::new().vmprof(&options).with_status(7);
    assert_eq!(ran.text(), "0\n");
    for line in [
        "    0.200 all ",
        " of instruction time ",
        "  tsc-ticks\n",
        " 0  exits: msr read\n",
    ] {
        assert!(
            ran.stderr.contains(line),
            "{line:?} is not in {}",
            ran.stderr
        );
    }
}

#[test]
fn too_short_a_period_is_raised_with_a_warning() {
    let scratch = scratch();
    let options = [
        "--deterministic",
        "-e",
        "cycles",
        "-c",
        "1",
        "./counted",
        "spin",
        "20",
    ];
    let (ran, recording) = scratch.record(&options);
    assert_eq!(
        ran.stderr.matches("period of cycles was too short").count(),
        1
    );
    let samples = recording.of_process("counted");
    assert_eq!(
        share(&samples, 100, |sample| sample.weight.abs_diff(200_000)
            < 200),
        100.0
    );
    assert!(samples.iter().all(|sample| sample.event == "tsc-ticks"));
}

#[test]
#[ignore = "it takes half a minute; `make test-full` runs it"]
fn options_choose_the_model_and_what_feeds_cycles() {
    let scratch = Scratch::new();
    let options = "run --pmu-model Intel";
    let driver = emulated(&scratch, "", options, "dmesg | grep 'Performance Events'").text();
    assert!(driver.contains("Intel PMU driver"), "{driver}");
    let counts = emulated(&scratch, "", "stat --task-clock-cycles --json -o -", "true").text();
    assert!(counts.contains("host-task-clock"), "{counts}");
    let refused = scratch.vmprof(&["run", "--pmu=off", "--pmu-model=intel", "true"]);
    assert!(
        refused
            .with_status(125)
            .stderr
            .contains("leave out `--pmu off`")
    );
}
