//! What each of the kernel's events costs a workload, beside perf in the guest with DWARF stacks.
//!
//! It is in instructions, so one run of each is exact.

use crate::numbers;
use crate::support::Scratch;

const TURNS: u32 = 1000;
/// The workload does each thing four times in a turn, and times nine tenths of its turns.
const TIMED: f64 = TURNS as f64 * 4.0 * 0.9;
const PROBE: &str = "__task_pid_nr_ns";
/// Its priority lets it empty its buffer in time. A sample that it dropped would cost it little.
const PERF: &str = "perf record -q -N -B -a -r 1 --no-period --call-graph dwarf -o /tmp/perf.data";

struct Case {
    ours: &'static str,
    perfs: &'static str,
    work: &'static str,
    /// How often the event occurs for each thing that the workload does.
    occurs: f64,
}

#[rustfmt::skip]
const CASES: [Case; 5] = [
    Case { ours: "page-faults", perfs: "page-faults", work: "faults", occurs: 1.0 },
    Case { ours: "context-switches", perfs: "context-switches", work: "pipes", occurs: 2.0 },
    Case { ours: "syscalls", perfs: "raw_syscalls:sys_enter --exclude-perf", work: "calls", occurs: 1.0 },
    Case { ours: "syscalls:getppid", perfs: "syscalls:sys_enter_getppid", work: "calls", occurs: 1.0 },
    Case { ours: "probe:__task_pid_nr_ns", perfs: "kprobes:ours", work: "calls", occurs: 1.0 },
];

/// The numbers that `script` prints, after a warm-up.
fn run(scratch: &Scratch, vmprof: &str, work: &str, script: &str) -> Vec<f64> {
    let script = format!("./kernel_work {work} {TURNS} >/dev/null; {script}");
    let command = ["--deterministic", "sh", "-ec", &script];
    let arguments: Vec<_> = vmprof.split(' ').chain(command).collect();
    numbers(&scratch.vmprof(&arguments).ok().text())
}

/// Instructions, as the guest's clock has them.
struct UnderPerf {
    workload: f64,
    /// perf only copies stacks while it records.
    unwinding: f64,
    samples: f64,
}

fn under_perf(scratch: &Scratch, options: &str, work: &str) -> UnderPerf {
    let script = format!(
        "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing
        echo p:ours {PROBE} >/sys/kernel/tracing/kprobe_events
        {PERF} {options} ./kernel_work {work} {TURNS}
        unwind() {{ perf script -i /tmp/perf.data -F ip --no-inline $1 >/tmp/stacks 2>/dev/null; date +%s%N; }}
        warm=$(unwind -G); whole=$(unwind); flat=$(unwind -G)
        echo $((whole - warm - (flat - whole))); wc -l </tmp/stacks"
    );
    let [workload, unwinding, samples] = run(scratch, "run", work, &script)[..] else {
        panic!("perf did not record {options}");
    };
    UnderPerf {
        workload,
        unwinding,
        samples,
    }
}

fn compare(scratch: &Scratch, name: &str, [ours, perfs]: [&str; 2], work: &str, occurs: f64) {
    let command = format!("./kernel_work {work} {TURNS}");
    let alone = run(scratch, "run", work, &command)[0];
    let each = |ns: f64| (ns - alone) / TIMED / occurs;
    let ours = each(run(scratch, ours, work, &command)[0]);
    let perf = under_perf(scratch, perfs, work);
    let recording = each(perf.workload);
    println!(
        "{name}: vmprof {ours:.0} instructions each, perf dwarf {recording:.0}{}; perf then unwinds its {} samples with {:.0} each",
        if ours < recording { "" } else { " OVER" },
        perf.samples,
        perf.unwinding / perf.samples,
    );
}

pub fn costs(scratch: &Scratch) {
    scratch.compile("kernel_work.c", "kernel_work", &[]);
    for case in CASES {
        for period in [1, 100] {
            let ours = format!("record -c {period} -e {}", case.ours);
            let perfs = format!("-c {period} -e {}", case.perfs);
            let name = format!("{} -c {period}", case.ours);
            compare(scratch, &name, [&ours, &perfs], case.work, case.occurs);
        }
    }
    // perf cannot tell which waits were sampled, so it needs every wakeup.
    let perfs = "-c 1 -e sched:sched_waking --exclude-perf";
    for ours in ["record --wall --wakeups", "record --wall"] {
        // It has one wakeup or two, as the scheduler chooses.
        let name = format!("a round trip between two threads, under {ours}");
        compare(scratch, &name, [ours, perfs], "pipes", 1.0);
    }
}
