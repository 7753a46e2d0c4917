//! Whole-product figures, each beside its peer. Arguments choose sections by name, or by a word of it.

#[path = "../../tests/guest/support/mod.rs"]
pub mod support;

mod attach;
mod kernel_events;
mod network;
mod noise;
mod py_spy;
mod simulator;
mod slowdown;
mod timing;

use std::path::Path;

use support::callgrind::{self, ByModule};
use support::nested::NestedMachine;
use support::{Scratch, VMPROF, under_load, workload};
use timing::{median, timed};

type Section = (&'static str, fn(&Scratch));

const SECTIONS: [Section; 18] = [
    ("start", start_up),
    ("callgrind", beside_callgrind),
    ("agreement", simulator::agreement),
    ("simulation", simulator::speed),
    ("pairs", simulator::pairs),
    ("slowdown-c", slowdown::of_c),
    ("slowdown-python", slowdown::of_python),
    ("slowdown-java", slowdown::of_java),
    ("slowdown-javascript", slowdown::of_javascript),
    ("slowdown-ruby", slowdown::of_ruby),
    ("events", kernel_events::costs),
    ("attach", attach::slowdown),
    ("network", network::beside_qemu),
    ("py-spy", py_spy::agreement),
    ("size", recording_size),
    ("memory", memory),
    ("noise", noise::false_alarms),
    ("marks", noise::marks_and_draws),
];

fn main() {
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    for (name, measure) in SECTIONS {
        if wanted.is_empty()
            || wanted
                .iter()
                .any(|word| name.split('-').chain([name]).any(|it| it == word))
        {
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

fn start_up(scratch: &Scratch) {
    for subcommand in ["run", "record"] {
        for mode in ["--host=emulated", "--deterministic"] {
            let seconds = |runs, start: &[&str]| {
                let arguments = [&[subcommand, mode], start, &["--", "true"]].concat();
                let run = |_| timed(|| scratch.vmprof(&arguments).ok()).0;
                median((0..runs).map(run).collect())
            };
            seconds(1, &[]);
            let (warm, cold) = (seconds(9, &[]), seconds(3, &["--cold"]));
            println!("{subcommand} {mode} -- true: warm {warm:.2} s, --cold {cold:.1} s");
        }
    }
    for subcommand in ["run", "record"] {
        let sleep = |length| timed(|| scratch.vmprof(&[subcommand, "sleep", length]).ok()).0;
        println!(
            "{subcommand}: sleep 5 takes {:.1} s",
            sleep("5") - sleep("0")
        );
    }
}

/// Times are of whole commands, in turn, at vmprof's default rate. Shares are taken under load, and
/// densely, so that chance does not hide a bias.
fn beside_callgrind(scratch: &Scratch) {
    scratch.compile("libraries.c", "libraries", &["-lm"]);
    let repeated = callgrind::repeated_medley(6);
    scratch.record(&["--host=emulated", "true"]);
    for (process, command) in [
        ("python3", &["python3", "-c", &repeated][..]),
        ("libraries", &["./libraries", "100"]),
    ] {
        let arguments = [&["--host=emulated", "-U", "--"], command].concat();
        let record = || scratch.vmprof(&[&["record"], &arguments[..]].concat()).ok();
        let count = || ByModule::by_callgrind(scratch, command);
        let (times, peer_runs): (_, Vec<_>) =
            (0..3).map(|_| (timed(record).0, timed(count))).unzip();
        let (peer_times, counts): (_, Vec<_>) = peer_runs.into_iter().unzip();
        let (seconds, peer_seconds, truth) = (median(times), median(peer_times), &counts[0]);
        let (_, recording) = under_load(|| scratch.record_densely(&arguments));
        let found = ByModule::by_vmprof(&recording, process);
        println!(
            "{process}, {:.2} G instructions: record {seconds:.1} s, callgrind {peer_seconds:.1} s; \
             under load {:.2} points apart, total {:+.2}%, {:.2}% in timer interrupts, {:.2}% missed",
            truth.total() / 1e9,
            found.points_from(truth),
            100.0 * (found.total() / truth.total() - 1.0),
            callgrind::in_timer_interrupts(&recording),
            callgrind::missed(&recording),
        );
    }
}

fn recording_size(scratch: &Scratch) {
    let record = |seconds| {
        let (_, recording) = scratch.record_densely(&[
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
    let ((short_bytes, short), (long_bytes, long)) = (record("2s"), record("8s"));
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

/// With `--host kvm`, of the front end and the engine, whose one large mapping is the guest.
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
            awk '/^Size:/ {{ size = $2 }} /^Anonymous:/ && size < 262144 {{ sum += $2 }} END {{ print sum }}' /proc/$!/smaps /proc/$(pidof vmprof-engine)/smaps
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
