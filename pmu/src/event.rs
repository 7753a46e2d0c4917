//! The events that `-e` names: timers, counters and the guest kernel's own tallies.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The shortest time between two interruptions of a vCPU by one event. Below it, a guest would
/// spend most of its time stopped.
pub const MIN_INTERVAL_NS: u64 = 200_000;

const SECOND_NS: u64 = 1_000_000_000;
/// Keeps sums of a few intervals and a clock far from overflowing.
const MAX_INTERVAL_NS: u64 = 365 * 86_400 * SECOND_NS;

/// One `-e` argument. It prints in canonical form, which parses back to the same value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventSpec {
    pub kind: EventKind,
    pub rings: Rings,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    Timer(Timer),
    Counter(Counter),
    /// Can be counted but not sampled: the VMM does not see these happen.
    Guest(GuestEvent),
}

/// A `profile-N` or `tick-N` timer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timer {
    pub scope: TimerScope,
    pub interval_ns: u64,
    /// The N of the name, such as `997` or `20ms`.
    rate: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimerScope {
    EveryVcpu,
    OneVcpu,
}

/// Something counted on the host while a vCPU runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Counter {
    Cycles,
    RefCycles,
    Instructions,
    Branches,
    BranchMisses,
    CacheReferences,
    CacheMisses,
    /// Nanoseconds of host CPU time used by the vCPU's thread, from the host's software event.
    TaskClock,
    /// The vCPU's running time, at the TSC's rate.
    TscTicks,
    /// A model-specific event, in the layout of an event-select register.
    Raw(u64),
    L1DataLoads,
    L1DataLoadMisses,
    L1DataStores,
    L1DataStoreMisses,
    L1InstructionMisses,
    LastLevelLoads,
    LastLevelLoadMisses,
    /// Simulated instructions and misses, each at its cost in [`simulator::COSTS`].
    EstimatedCycles,
}

/// Something that only the guest's kernel can count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GuestEvent {
    ContextSwitches,
    PageFaults,
}

/// The privilege levels in which an event counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rings {
    Both,
    User,
    Kernel,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("no event is called {0:?}; `vmprof list` shows the events")]
    UnknownEvent(String),
    #[error("{0:?} is no event modifier; use :u for user mode or :k for kernel mode")]
    UnknownModifier(String),
    #[error("{0} cannot be split by :u or :k")]
    NoRings(&'static str),
    #[error(
        "{0:?} is no rate; give hertz, as in profile-997, or an interval in ns, us, ms, s, m, h \
         or d, as in tick-20ms"
    )]
    BadRate(String),
    #[error("{0} fires too often: the shortest interval is 200us, which is 5000 Hz")]
    TooFast(String),
    #[error("{0} would never fire: the longest interval is 365d")]
    TooSlow(String),
}

impl EventSpec {
    /// The timer that `-F HZ` means when no event is named.
    pub fn profile(hertz: u64) -> Result<Self, ParseError> {
        format!("profile-{hertz}").parse()
    }
}

impl Rings {
    /// `None` when neither level is selected.
    pub fn new(user: bool, kernel: bool) -> Option<Self> {
        match (user, kernel) {
            (true, true) => Some(Self::Both),
            (true, false) => Some(Self::User),
            (false, true) => Some(Self::Kernel),
            (false, false) => None,
        }
    }

    /// Whether code at this current privilege level counts. As in hardware, only 0 is the kernel.
    pub fn includes(self, cpl: u8) -> bool {
        match self {
            Self::Both => true,
            Self::User => cpl != 0,
            Self::Kernel => cpl == 0,
        }
    }
}

impl Counter {
    /// The clocks, and the events that nearly every PMU has. [`Self::named`] gives the others too.
    pub const NAMED: [Self; 9] = [
        Self::Cycles,
        Self::RefCycles,
        Self::Instructions,
        Self::Branches,
        Self::BranchMisses,
        Self::CacheReferences,
        Self::CacheMisses,
        Self::TaskClock,
        Self::TscTicks,
    ];

    /// Every counter that has a name.
    pub fn named() -> impl Iterator<Item = Self> {
        Self::NAMED.into_iter().chain([
            Self::L1DataLoads,
            Self::L1DataLoadMisses,
            Self::L1DataStores,
            Self::L1DataStoreMisses,
            Self::L1InstructionMisses,
            Self::LastLevelLoads,
            Self::LastLevelLoadMisses,
            Self::EstimatedCycles,
        ])
    }

    fn from_name(name: &str) -> Option<Self> {
        match name {
            "cpu-cycles" => Some(Self::Cycles),
            "branch-instructions" => Some(Self::Branches),
            "cpu-clock" => Some(Self::TaskClock),
            _ => Self::named()
                .find(|counter| counter.to_string().eq_ignore_ascii_case(name))
                .or_else(|| {
                    let code = name.strip_prefix('r')?;
                    let digits = code.strip_prefix("0x").unwrap_or(code);
                    u64::from_str_radix(digits, 16).ok().map(Self::Raw)
                }),
        }
    }
}

impl GuestEvent {
    pub const ALL: [Self; 2] = [Self::ContextSwitches, Self::PageFaults];

    pub fn name(self) -> &'static str {
        match self {
            Self::ContextSwitches => "context-switches",
            Self::PageFaults => "page-faults",
        }
    }

    fn from_name(name: &str) -> Option<Self> {
        match name {
            "cs" => Some(Self::ContextSwitches),
            "faults" => Some(Self::PageFaults),
            _ => Self::ALL.into_iter().find(|event| event.name() == name),
        }
    }
}

impl Timer {
    fn parse(name: &str, scope: TimerScope, rate: &str) -> Result<Self, ParseError> {
        let bad_rate = || ParseError::BadRate(rate.to_owned());
        let unit_start = rate.find(char::is_alphabetic).unwrap_or(rate.len());
        let (number, unit) = rate.split_at(unit_start);
        let billionths = parse_billionths(number.trim_end())
            .filter(|&value| value > 0)
            .ok_or_else(bad_rate)?;
        let second = u128::from(SECOND_NS);
        let lasting = |unit_ns: u128| billionths.saturating_mul(unit_ns) / second;
        let interval_ns = match unit {
            "" | "hz" => second * second / billionths,
            "ns" | "nsec" => lasting(1),
            "us" | "usec" | "µs" | "μs" => lasting(1_000),
            "ms" | "msec" => lasting(1_000_000),
            "s" | "sec" => lasting(second),
            "m" | "min" => lasting(60 * second),
            "h" | "hour" => lasting(3_600 * second),
            "d" | "day" => lasting(86_400 * second),
            _ => return Err(bad_rate()),
        };
        match u64::try_from(interval_ns) {
            Ok(..MIN_INTERVAL_NS) => Err(ParseError::TooFast(name.to_owned())),
            Ok(interval_ns @ ..=MAX_INTERVAL_NS) => Ok(Self {
                scope,
                interval_ns,
                rate: format!("{}{unit}", number.trim_end()),
            }),
            _ => Err(ParseError::TooSlow(name.to_owned())),
        }
    }
}

/// A decimal number times 10^9, exactly, so that `0.2ms` is not a hair under the limit.
fn parse_billionths(number: &str) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction:0<9.9}");
    let is_number = format!("{whole}{fraction}")
        .bytes()
        .all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u128::MAX))
}

impl FromStr for EventSpec {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim().to_lowercase();
        let (name, rings) = match text.split_once(':') {
            None => (text.as_str(), Rings::Both),
            Some((name, "u")) => (name, Rings::User),
            Some((name, "k")) => (name, Rings::Kernel),
            Some((name, "uk" | "ku")) => (name, Rings::Both),
            Some((_, other)) => return Err(ParseError::UnknownModifier(format!(":{other}"))),
        };
        let kind = if let Some(rate) = name.strip_prefix("profile-") {
            EventKind::Timer(Timer::parse(name, TimerScope::EveryVcpu, rate)?)
        } else if let Some(rate) = name.strip_prefix("tick-") {
            EventKind::Timer(Timer::parse(name, TimerScope::OneVcpu, rate)?)
        } else if let Some(counter) = Counter::from_name(name) {
            EventKind::Counter(counter)
        } else if let Some(event) = GuestEvent::from_name(name) {
            EventKind::Guest(event)
        } else {
            return Err(ParseError::UnknownEvent(name.to_owned()));
        };
        match (&kind, rings) {
            (EventKind::Guest(event), Rings::User | Rings::Kernel) => {
                Err(ParseError::NoRings(event.name()))
            }
            // The host's clock cannot tell the guest's rings apart.
            (EventKind::Counter(Counter::TaskClock), Rings::User | Rings::Kernel) => {
                Err(ParseError::NoRings("task-clock"))
            }
            _ => Ok(Self { kind, rings }),
        }
    }
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cycles => "cycles",
            Self::RefCycles => "ref-cycles",
            Self::Instructions => "instructions",
            Self::Branches => "branches",
            Self::BranchMisses => "branch-misses",
            Self::CacheReferences => "cache-references",
            Self::CacheMisses => "cache-misses",
            Self::TaskClock => "task-clock",
            Self::TscTicks => "tsc-ticks",
            Self::L1DataLoads => "L1-dcache-loads",
            Self::L1DataLoadMisses => "L1-dcache-load-misses",
            Self::L1DataStores => "L1-dcache-stores",
            Self::L1DataStoreMisses => "L1-dcache-store-misses",
            Self::L1InstructionMisses => "L1-icache-load-misses",
            Self::LastLevelLoads => "LLC-loads",
            Self::LastLevelLoadMisses => "LLC-load-misses",
            Self::EstimatedCycles => "estimated-cycles",
            Self::Raw(code) => return write!(f, "r{code:x}"),
        })
    }
}

impl fmt::Display for EventSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            EventKind::Timer(timer) => match timer.scope {
                TimerScope::EveryVcpu => write!(f, "profile-{}", timer.rate)?,
                TimerScope::OneVcpu => write!(f, "tick-{}", timer.rate)?,
            },
            EventKind::Counter(counter) => write!(f, "{counter}")?,
            EventKind::Guest(event) => f.write_str(event.name())?,
        }
        f.write_str(match self.rings {
            Rings::Both => "",
            Rings::User => ":u",
            Rings::Kernel => ":k",
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn interval(text: &str) -> Result<u64, ParseError> {
        match text.parse::<EventSpec>()?.kind {
            EventKind::Timer(timer) => Ok(timer.interval_ns),
            other => panic!("{text} parsed as {other:?}"),
        }
    }

    #[test]
    fn every_timer_suffix_in_any_case() {
        for (rates, expected) in [
            ("997 997hz 997Hz", 1_003_009),
            ("5000 200000ns 200000NSEC 200us 200usec 0.2ms", 200_000),
            ("20ms 20MSec", 20_000_000),
            ("2s 2sec 0.5", 2 * SECOND_NS),
            ("2m 2min", 120 * SECOND_NS),
            ("1h 1hour", 3_600 * SECOND_NS),
            ("1d 1DAY", 86_400 * SECOND_NS),
        ] {
            for rate in rates.split(' ') {
                assert_eq!(interval(&format!("tick-{rate}")), Ok(expected), "{rate}");
            }
        }
    }

    #[test]
    fn impossible_timers_are_refused() {
        for text in ["profile-5001", "tick-199us", "tick-1ns"] {
            assert_eq!(interval(text), Err(ParseError::TooFast(text.into())));
        }
        for text in ["tick-366d", &format!("tick-{}d", "9".repeat(60))] {
            assert_eq!(interval(text), Err(ParseError::TooSlow(text.into())));
        }
        for rate in ["", "0", "0ms", "-5", "ms", "5weeks", "1.2.3", "."] {
            let expected = Err(ParseError::BadRate(rate.into()));
            assert_eq!(interval(&format!("profile-{rate}")), expected);
        }
    }

    #[test]
    fn perf_spellings_print_canonically() {
        for (typed, canonical) in [
            ("CPU-Cycles:U", "cycles:u"),
            (" branch-instructions:uk ", "branches"),
            ("r01C2:k", "r1c2:k"),
            ("ref-cycles", "ref-cycles"),
            ("l1-DCACHE-load-misses:u", "L1-dcache-load-misses:u"),
            ("cs", "context-switches"),
            ("Tick-20MS", "tick-20ms"),
        ] {
            assert_eq!(typed.parse::<EventSpec>().unwrap().to_string(), canonical);
        }
        for wrong in ["cycle", "cycles:p", "faults:u", "task-clock:k", "r", ""] {
            assert!(wrong.parse::<EventSpec>().is_err(), "{wrong}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn what_parses_prints_back(text in "(profile-|tick-|r)[0-9.]{0,8}[a-zµ]{0,2}(:[uk])?") {
            if let Ok(spec) = text.parse::<EventSpec>() {
                prop_assert_eq!(spec.to_string().parse(), Ok(spec));
            }
        }
    }
}
