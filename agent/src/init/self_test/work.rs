//! Work whose stacks, shares and instructions are known. The host looks for these functions by name.

use std::arch::asm;
use std::arch::x86_64::_rdtsc;
use std::fs::File;
use std::hint::black_box;
use std::io::{self, Read};
use std::thread;
use std::time::{Duration, Instant};

use agent::protocol::self_test::{COUNTED_STEPS, DEPTH};

const PROFILE_TIME: Duration = Duration::from_millis(600);
/// For a host so slow that its samples take most of that time.
const MIN_ROUNDS: u64 = 400;
const WATCH_TIME: Duration = Duration::from_millis(100);
/// As many as there can be samples in that time.
const REPORTED_STOPS: usize = 500;
/// More than it usually takes to read the clock, and less than any VM exit.
const SHORTEST_STOP: Duration = Duration::from_nanos(700);

/// Two instructions a step.
#[inline(never)]
pub fn spin(steps: u64) {
    // SAFETY: a compiler could change the count. The loop touches only its own register.
    unsafe {
        asm!(".p2align 4", "2: dec {0}", "jnz 2b", inout(reg) steps.max(1) => _, options(nomem, nostack));
    }
}

// Each `black_box` after a call keeps its frame on the stack.
#[inline(never)]
fn three_quarters(steps: u64) {
    spin(3 * steps);
    black_box(());
}

#[inline(never)]
fn one_quarter(steps: u64, depth: usize) {
    match depth {
        ..=1 => spin(steps),
        _ => one_quarter(steps, black_box(depth - 1)),
    }
    black_box(());
}

#[inline(never)]
fn read_zeroes(mut zero: &File, buffer: &mut [u8]) -> io::Result<()> {
    black_box(zero.read_exact(buffer))
}

#[inline(never)]
fn rounds() -> io::Result<()> {
    let (zero, mut buffer) = (File::open("/dev/zero")?, vec![0; 256 << 10]);
    let (start, mut round) = (Instant::now(), 0);
    while start.elapsed() < PROFILE_TIME || round < MIN_ROUNDS {
        // Of varying length, so that no timer keeps step with them.
        let steps = 30_000 + round * 7919 % 40_000;
        three_quarters(steps);
        one_quarter(steps, DEPTH);
        read_zeroes(&zero, &mut buffer)?;
        round += 1;
    }
    Ok(())
}

/// The times for which this thread is stopped, longest first. The host knows how many were samples.
#[inline(never)]
fn watch_stops() -> Vec<Duration> {
    let (start, mut last, mut stops) = (Instant::now(), Duration::ZERO, Vec::new());
    while last < WATCH_TIME {
        let now = start.elapsed();
        stops.extend(Some(now - last).filter(|&gap| gap > SHORTEST_STOP));
        last = now;
    }
    stops.sort_unstable_by(|one, other| other.cmp(one));
    stops.truncate(REPORTED_STOPS);
    stops
}

pub fn known_profile() -> io::Result<()> {
    for (rank, stop) in watch_stops().iter().enumerate() {
        println!("stop_{rank}_ns {}", stop.as_nanos());
    }
    let other = thread::spawn(rounds);
    rounds()?;
    other.join().expect("it does not panic")
}

pub fn known_count() {
    // SAFETY: every x86-64 CPU has RDTSC.
    let ticks = || unsafe { _rdtsc() };
    let start = ticks();
    spin(COUNTED_STEPS);
    println!("ticks {}", ticks() - start);
}
