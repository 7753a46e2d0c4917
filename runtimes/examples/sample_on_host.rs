//! Samples a command on the host under ptrace, and prints its stacks. For work on a reader.
//!
//! `sample_on_host ENTRY COMMAND...`: stacks that have a script's frames but no function `ENTRY`, or are cut,
//! are counted, and the first few shown in full.

use std::collections::HashMap;
use std::process::Command;

use runtimes::Site;
use runtimes_harness::live::Live;

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [entry, program, rest @ ..] = &arguments[..] else {
        panic!("usage: sample_on_host ENTRY COMMAND...");
    };
    let mut live = Live::start(Command::new(program).args(rest));
    let mut stacks: HashMap<String, u64> = HashMap::new();
    let (mut samples, mut native, mut wrong, mut unreadable) = (0, 0, 0, 0);
    let mut reads = Vec::new();
    while live.sample(|stop| {
        let has = |name: &str| stop.stack.frames.iter().any(|it| it.function == name);
        samples += 1;
        *stacks.entry(stop.stack.to_string()).or_default() += 1;
        if stop.stack.frames.is_empty() && stop.stack.is_complete {
            native += 1;
            return;
        }
        reads.push(stop.reads);
        let (is_wrong, is_marked) = (
            !has(entry) || !stop.stack.is_complete,
            has(Site::UNREADABLE),
        );
        wrong += u64::from(is_wrong);
        unreadable += u64::from(is_marked);
        if (is_wrong || is_marked) && (wrong + unreadable).is_power_of_two() {
            println!("{}", stop.describe());
        }
    }) {}
    let mut stacks = Vec::from_iter(stacks.iter().map(|(stack, count)| (count, stack)));
    stacks.sort_by(|a, b| b.cmp(a));
    for (count, stack) in stacks.iter().take(15) {
        println!("{count:6} {stack:.400}");
    }
    for (_, runtime) in live.runtimes() {
        println!("{} {}", runtime.name(), runtime.note().unwrap_or_default());
    }
    reads.sort_unstable();
    println!("{samples} samples: {native} native, {wrong} short of {entry}, {unreadable} marked");
    let median = reads.get(reads.len() / 2).unwrap_or(&0);
    println!("a median of {median} reads in a sample that is not native");
}
