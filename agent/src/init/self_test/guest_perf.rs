//! Counts and samples through the guest's own perf events, as perf does.

use std::fs::{self, File, OpenOptions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;

use agent::protocol::PerfEvent;
use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use perf_event_open_sys::bindings as sys;

use super::work::spin;
use crate::perf::{Ring, attributes, open};

const CYCLES: PerfEvent = PerfEvent::new(
    sys::PERF_TYPE_HARDWARE,
    sys::PERF_COUNT_HW_CPU_CYCLES as u64,
);
const STEPS: u64 = 10_000_000;
const ROUNDS: usize = 5;
const SAMPLED_STEPS: u64 = 200_000_000;
const SAMPLES: u64 = 100;
const RING_BYTES: usize = 256 << 10;
/// More than `spin` takes.
const SPIN_BYTES: u64 = 64;
const COMPLAINTS: [&str; 5] = [
    "unchecked MSR",
    "WARNING: CPU",
    "BUG:",
    "unknown reason",
    "Broken PMU",
];

fn count(mut event: &File) -> Result<u64> {
    let mut count = [0; 8];
    event.read_exact(&mut count)?;
    Ok(u64::from_ne_bytes(count))
}

pub fn count_and_sample() -> Result<()> {
    let mut first_cpu = CpuSet::new();
    first_cpu.set(0)?;
    sched_setaffinity(Pid::from_raw(0), &first_cpu)?;
    let mut cycles = attributes(CYCLES);
    // As perf does, and so all that a host may allow of its own PMU.
    cycles.set_exclude_kernel(1);
    let counter = open(cycles, 0, None).context("the guest's kernel refuses to count cycles")?;

    // The median of several, since a busy host disturbs some.
    let mut counts = [[0; ROUNDS]; 2];
    for round in 0..ROUNDS {
        for (counts, steps) in counts.iter_mut().zip([STEPS, 2 * STEPS]) {
            let before = count(&counter)?;
            spin(steps);
            counts[round] = count(&counter)? - before;
        }
    }
    let [once, twice] = counts.map(|mut counts| *counts.select_nth_unstable(ROUNDS / 2).1);
    println!("once {once}\ntwice {twice}");
    drop(counter);

    let period = (once * (SAMPLED_STEPS / STEPS) / SAMPLES).max(1);
    cycles.__bindgen_anon_1.sample_period = period;
    cycles.sample_type |= u64::from(sys::PERF_SAMPLE_IP);
    let mut ring = Ring::open(cycles, 0, RING_BYTES)?;
    spin(SAMPLED_STEPS);
    println!("periods {}", count(&ring.event)? / period);
    let samples = ring.drain().filter(|it| it.kind == sys::PERF_RECORD_SAMPLE);
    let offsets: Vec<_> =
        (samples.map(|it| it.body.u64(0).wrapping_sub(spin as *const () as u64))).collect();
    println!("samples {}", offsets.len());
    println!(
        "in_place {}",
        offsets.iter().filter(|&&it| it < SPIN_BYTES).count()
    );

    let rdpmc = fs::read_to_string("/sys/bus/event_source/devices/cpu/rdpmc");
    print!(
        "rdpmc {}",
        rdpmc.context("the guest's PMU is not named cpu")?
    );
    complain_as_the_kernel_does()
}

fn complain_as_the_kernel_does() -> Result<()> {
    let log = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/kmsg")?;
    let mut lines = BufReader::new(log).lines().map_while(Result::ok);
    match lines.find(|line| COMPLAINTS.iter().any(|it| line.contains(it))) {
        Some(line) => anyhow::bail!("the guest's kernel complains: {line}"),
        None => Ok(()),
    }
}
