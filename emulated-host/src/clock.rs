//! What drives the emulated host's clocks, and what follows from that.

use std::time::{Duration, Instant};

const INSTRUCTIONS_PER_MS: u64 = 1_000_000;
/// How long one of several busy vCPUs runs before the next, on a clock of instructions.
const TURN_NS: u64 = 250_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Clock {
    /// Real time. Each vCPU has a thread of the real host.
    Wall,
    /// A nanosecond is an instruction, and idle time passes at the real rate.
    Instructions,
    /// A nanosecond is an instruction, idle time is skipped, and randomness is seeded.
    Deterministic,
}

impl Clock {
    pub fn counts_instructions(self) -> bool {
        self != Self::Wall
    }

    /// How long a vCPU must be left to run for it to get anywhere.
    pub fn shortest_run_ns(self) -> u64 {
        if self.counts_instructions() {
            20_000
        } else {
            100_000
        }
    }

    /// Twice the usual instructions from a timer's deadline until the engine has a vCPU that was in
    /// the guest. On the wall clock there is no such bound.
    pub fn longest_stop_ns(self) -> Option<u64> {
        self.counts_instructions().then_some(8_000)
    }

    /// Under `-icount` QEMU has one thread anyway, and no count for each CPU. So the emulated host
    /// has one CPU, on which the vCPUs take turns.
    pub(crate) fn runs_in_parallel(self, vcpus: u8) -> bool {
        self == Self::Wall && vcpus > 1
    }

    pub(crate) fn turn_ns(self, vcpus: u8) -> Option<u64> {
        (self.counts_instructions() && vcpus > 1).then_some(TURN_NS)
    }

    pub(crate) fn qemu_arguments(self) -> &'static [&'static str] {
        match self {
            Self::Wall => &[],
            Self::Instructions => &["-icount", "shift=0,sleep=on"],
            Self::Deterministic => &[
                "-icount",
                "shift=0,sleep=off",
                "-seed",
                "1",
                "-rtc",
                "base=2020-01-01,clock=vm",
            ],
        }
    }

    /// They spare the kernel its calibrations. That of the TSC goes badly on a busy machine. That of
    /// the APIC's timer spins for 200 million instructions, so the HPET serves instead.
    pub(crate) fn host_kernel_arguments(self) -> String {
        if self.counts_instructions() {
            format!("tsc_early_khz={INSTRUCTIONS_PER_MS} noapictimer")
        } else {
            format!("tsc_early_khz={}", measure_tsc_khz())
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Wall => "wall clock",
            Self::Instructions => "instruction clock",
            Self::Deterministic => "deterministic",
        }
    }
}

/// QEMU's CPU reads this machine's own TSC.
fn measure_tsc_khz() -> u64 {
    // Of several readings, the one that was least interrupted.
    let read_both = || {
        let readings = [(); 16].map(|()| {
            // SAFETY: every x86-64 CPU has RDTSC.
            let (before, ticks) = (Instant::now(), unsafe { std::arch::x86_64::_rdtsc() });
            (before.elapsed(), before, ticks)
        });
        readings.into_iter().fold(readings[0], Ord::min)
    };
    let (_, start, first) = read_both();
    std::thread::sleep(Duration::from_millis(10));
    let (_, end, last) = read_both();
    let khz = u128::from(last.wrapping_sub(first)) * 1_000_000 / (end - start).as_nanos();
    u64::try_from(khz).unwrap_or(u64::MAX)
}
