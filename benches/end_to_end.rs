//! Whole-product figures, each beside its peer. Arguments choose sections by name.

#[path = "../tests/guest/support/mod.rs"]
pub mod support;

use std::path::Path;
use std::time::Instant;

use support::nested::NestedMachine;
use support::{Scratch, VMPROF, workload};

type Section = (&'static str, fn(&Scratch));

const SECTIONS: [Section; 5] = [
    ("start", start_up),
    ("slowdown", slowdown),
    ("size", recording_size),
    ("memory", memory),
    ("noise", diff_noise),
];

fn main() {
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    for (name, measure) in SECTIONS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            let scratch = Scratch::new();
            scratch.compile("timed_loop.c", "loop", &[]);
            scratch.compile("gated.c", "gated", &[]);
            std::fs::copy(workload("timed_script.py"), scratch.path("script.py")).unwrap();
            std::fs::copy(workload("timed_server.sh"), scratch.path("server.sh")).unwrap();
            println!("== {name}");
            measure(&scratch);
        }
    }
}

fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace()
        .map(|word| word.parse().unwrap())
        .collect()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn start_up(scratch: &Scratch) {
    for kernel in support::KERNELS {
        let run = |command: &[&str]| {
            let started = Instant::now();
            let ran = scratch
                .vmprof(&[&["run", "--host", "emulated", "--kernel", kernel], command].concat());
            (started.elapsed().as_secs_f64(), ran.ok().text())
        };
        let booted = numbers(&run(&["cat", "/proc/uptime"]).1)[0];
        let whole = median((0..5).map(|_| run(&["true"]).0).collect());
        println!(
            "run -- true on {kernel}: {whole:.1} s, of which the guest boots for {booted:.1} s"
        );
    }
}

/// In instructions, so one run of each is exact. Each workload times itself, after a warm-up.
fn slowdown(scratch: &Scratch) {
    let workloads = [
        ("loop", "./loop"),
        ("Python", "python3 script.py 60"),
        ("nginx", "sh server.sh"),
    ];
    let script = |profilers: &[&str]| {
        let warm_up = "python3 script.py 1 >/dev/null; sh server.sh >/dev/null\n".to_owned();
        let runs = profilers
            .iter()
            .flat_map(|profiler| workloads.map(|(_, run)| format!("{profiler} {run}\n")));
        runs.fold(warm_up, |script, line| script + &line)
    };
    let run = |subcommand: &[&str], profilers: &[&str]| {
        let script = script(profilers);
        numbers(
            &scratch
                .vmprof(&[subcommand, &["--deterministic", "sh", "-ec", &script]].concat())
                .ok()
                .text(),
        )
    };
    let perf = "perf record -q -N -B -a -e cpu-clock -F 1000 -o /tmp/perf.data";
    let unwatched = run(
        &["run"],
        &[
            "",
            &format!("{perf} -g"),
            &format!("{perf} --call-graph dwarf"),
        ],
    );
    let watched = run(&["record", "--guest-user", "-F", "1000"], &[""]);
    for (index, (name, _)) in workloads.iter().enumerate() {
        let alone = unwatched[index];
        let [vmprof, pointers, dwarf] =
            [watched[index], unwatched[3 + index], unwatched[6 + index]]
                .map(|seconds| 100.0 * (seconds / alone - 1.0));
        println!(
            "{name}: {alone:.4} s alone; vmprof {vmprof:+.2}%, perf -g {pointers:+.2}%, perf dwarf {dwarf:+.2}%"
        );
    }
}

fn recording_size(scratch: &Scratch) {
    let record = |seconds| {
        let (_, recording) = scratch.record(&[
            "-U",
            "--duration",
            seconds,
            "python3",
            "script.py",
            "1000000",
        ]);
        (
            scratch.path("vmprof.data").metadata().unwrap().len() as f64,
            recording.samples.len() as f64,
        )
    };
    let ((short_bytes, short), (long_bytes, long)) = (record("11s"), record("40s"));
    let each = (long_bytes - short_bytes) / (long - short);
    println!("vmprof: {each:.1} bytes a sample from sample {short} to sample {long}");

    let perf = "perf record -q -N -B -e cpu-clock -F 1000 --call-graph dwarf -o perf.data python3 script.py 10 >/dev/null
        stat -c %s perf.data; perf report -i perf.data --stats | awk '/SAMPLE events/ { print $3; exit }'";
    let perf = numbers(&scratch.vmprof(&["run", "sh", "-ec", perf]).ok().text());
    println!(
        "perf dwarf: {:.0} bytes a sample over {} samples",
        perf[0] / perf[1],
        perf[1]
    );
}

/// With `--host kvm`, the VMM and the recorder are one process, whose one large mapping is the guest.
fn memory(scratch: &Scratch) {
    scratch.compile("split.c", "split", &["-static"]);
    let mut machine = NestedMachine::new(scratch);
    machine
        .add_vmprof(Path::new(VMPROF))
        .add(&scratch.path("split"), "/bin/split");
    let kib = numbers(&machine.run(&format!(
        "{} -U --duration 10m sh -c 'while :; do split 0.2 0.2; done' 2>/dev/null &
        for minute in $(seq 10); do
            sleep 60
            awk '/^Size:/ {{ size = $2 }} /^Anonymous:/ && size < 262144 {{ sum += $2 }} END {{ print sum }}' /proc/$!/smaps
        done
        wait $!",
        NestedMachine::RECORD
    )));
    let megabytes: Vec<_> = kib
        .iter()
        .map(|kib| format!("{:.0}", kib / 1024.0))
        .collect();
    println!(
        "MB beside the guest's RAM, by minute: {}",
        megabytes.join(" ")
    );
}

fn diff_noise(scratch: &Scratch) {
    const PAIRS: usize = 20;
    let record = |run: usize| {
        scratch
            .vmprof(&["record", "-o", &format!("{run}.data"), "./gated"])
            .ok()
    };
    record(0);
    let changed = (1..=PAIRS).filter(|&run| {
        record(run);
        let (old, new) = (format!("{}.data", run - 1), format!("{run}.data"));
        let diff = scratch
            .vmprof(&["diff", "--format", "json", &old, &new])
            .ok()
            .stdout;
        serde_json::from_slice::<serde_json::Value>(&diff).unwrap()["changed"]
            .as_bool()
            .unwrap()
    });
    println!(
        "diff called {} of {PAIRS} pairs of one workload changed",
        changed.count()
    );
}
