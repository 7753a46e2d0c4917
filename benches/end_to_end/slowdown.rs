//! What sampling at 1 kHz costs a workload, beside profilers in the guest.
//!
//! It is in instructions, so one run of each is exact. Each workload times itself, after a warm-up.

use runtimes_harness::installed;

use crate::numbers;
use crate::support::{Scratch, workload};

const PERF: &str = "perf record -q -N -B -a -e cpu-clock -F 1000 -o /tmp/perf.data";
const UNWATCHED: &[&str] = &["run"];
const WATCHED: &[&str] = &["record", "--guest-user", "-F", "1000"];

/// The number that each command prints, run in turn after `warm_up`.
fn seconds(scratch: &Scratch, vmprof: &[&str], warm_up: &str, commands: &[String]) -> Vec<f64> {
    // py-spy can fail once its command has ended.
    let timed = commands
        .iter()
        .map(|it| format!("{it} >/tmp/out || true; grep -x '[0-9][0-9.e-]*' /tmp/out\n"));
    let script = format!("({warm_up}) >/dev/null\n{}", String::from_iter(timed));
    let arguments = [vmprof, &["--deterministic", "sh", "-ec", &script]].concat();
    numbers(&scratch.vmprof(&arguments).ok().text())
}

/// Each of `peers` is a name, and the words that go before `command`.
fn compare(scratch: &Scratch, name: &str, warm_up: &str, command: &str, peers: &[(&str, String)]) {
    let prefixes = std::iter::once("").chain(peers.iter().map(|(_, words)| words.as_str()));
    let commands = Vec::from_iter(prefixes.map(|prefix| format!("{prefix} {command}")));
    let unwatched = seconds(scratch, UNWATCHED, warm_up, &commands);
    let watched = seconds(scratch, WATCHED, warm_up, &commands[..1]);
    let alone = unwatched[0];
    let cost = |seconds: f64| 100.0 * (seconds / alone - 1.0);
    print!(
        "{name}: {alone:.4} s alone; vmprof {:+.2}%",
        cost(watched[0])
    );
    for ((peer, _), &seconds) in peers.iter().zip(&unwatched[1..]) {
        print!(", {peer} {:+.2}%", cost(seconds));
    }
    println!();
}

/// For a command that warms itself up, and has no peer.
fn alone(scratch: &Scratch, name: &str, command: &str) {
    compare(scratch, name, "true", command, &[]);
}

fn perf() -> Vec<(&'static str, String)> {
    vec![
        ("perf -g", format!("{PERF} -g")),
        ("perf dwarf", format!("{PERF} --call-graph dwarf")),
    ]
}

pub fn of_c(scratch: &Scratch) {
    compare(scratch, "loop", "true", "./loop", &perf());
    compare(scratch, "nginx", "sh server.sh", "sh server.sh", &perf());
}

pub fn of_python(scratch: &Scratch) {
    let py_spy = installed::conda_forge("py-spy").join("py-spy");
    let py_spy = |name, option| {
        let record = "record --rate 1000 --format raw --output /tmp/spy.txt";
        (name, format!("{py_spy:?} {record} {option} --"))
    };
    let mut peers = perf();
    peers.extend([py_spy("py-spy", ""), py_spy("py-spy --native", "--native")]);
    let (name, command) = ("Python, libraries", "python3 script.py 60");
    compare(scratch, name, "python3 script.py 1", command, &peers);
    let command = format!("python3 {:?}", workload("timed_loop.py"));
    alone(scratch, "Python, a loop", &command);

    let flask = |requests| format!("python3 {:?} {requests} 2", workload("scripts/server.py"));
    compare(scratch, "Flask", &flask(4), &flask(200), &[]);
}

pub fn of_java(scratch: &Scratch) {
    let sources = ["TimedLoop.java", "TimedScript.java"].map(workload);
    scratch.sh(&format!("javac -d . {:?} {:?}", sources[0], sources[1]));
    // Otherwise a compiler's thread races the program, which moves the time by more than sampling does.
    let java = "java -Xbatch";
    alone(scratch, "Java, a loop", &format!("{java} TimedLoop"));
    alone(
        scratch,
        "Java, libraries",
        &format!("{java} TimedScript 600"),
    );
}

pub fn of_javascript(scratch: &Scratch) {
    // As for Java.
    let node = format!("{:?} --single-threaded", installed::node().join("node"));
    let command = |script| format!("{node} {:?} 200", workload(script));
    alone(scratch, "JavaScript, a loop", &command("timed_loop.js"));
    alone(
        scratch,
        "JavaScript, libraries",
        &command("timed_script.js"),
    );
}

pub fn of_ruby(scratch: &Scratch) {
    let command = |script| format!("ruby {:?} 60", workload(script));
    alone(scratch, "Ruby, a loop", &command("timed_loop.rb"));
    alone(scratch, "Ruby, libraries", &command("timed_script.rb"));
}
