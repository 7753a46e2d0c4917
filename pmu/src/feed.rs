//! A stream of events from one source, and the means to stop the vCPU after so many of them.

use std::io;

use simulator::Culprit;

use crate::event::{Counter, MIN_INTERVAL_NS, Rings};
use crate::notice::{Notice, Notices};
use crate::perf::PerfCounter;
use crate::rings::Stretch;
use crate::simulated::{SimulatedCounter, Tap};
use crate::{NoSource, Platform, Source};

const NS_PER_MS: u64 = 1_000_000;

pub(crate) enum Feed {
    Perf(PerfCounter),
    Simulated(SimulatedCounter),
    Tsc {
        khz: u64,
        rings: Rings,
        /// Millionths of a tick, carried so that short stretches lose nothing.
        fraction: u64,
    },
}

/// What a vCPU's feeds are opened on.
pub(crate) struct Supply {
    pub platform: Platform,
    pub simulator: Option<Tap>,
}

/// What the active feeds need of the coming run.
#[derive(Default)]
pub(crate) struct Needs {
    pub is_counting: bool,
    pub splits_rings: bool,
    /// The running time after which the vCPU must be stopped.
    pub stop_after_ns: Option<u64>,
}

impl Needs {
    pub(crate) fn stop_after(&mut self, ns: u64) {
        self.stop_after_ns = Some(self.stop_after_ns.map_or(ns, |other| other.min(ns)));
    }
}

/// `value * numerator / denominator`, rounded up and saturating.
pub(crate) fn scale(value: u64, numerator: u64, denominator: u64) -> u64 {
    let product = u128::from(value) * u128::from(numerator);
    u64::try_from(product.div_ceil(denominator.max(1).into())).unwrap_or(u64::MAX)
}

impl Feed {
    pub(crate) fn open(
        counter: Counter,
        rings: Rings,
        Supply {
            platform,
            simulator,
        }: &Supply,
        notices: &mut Notices,
    ) -> io::Result<Self> {
        let perf = |counter| {
            let perf = PerfCounter::open(counter, rings)?;
            perf.signal_this_thread(platform.kick_signal)?;
            Ok(Self::Perf(perf))
        };
        let tsc = Self::Tsc {
            khz: platform.tsc_khz.into(),
            rings,
            fraction: 0,
        };
        let sources = platform.sources.for_rings(rings);
        match sources.of(counter).map_err(io::Error::other)? {
            Source::Hardware => perf(counter),
            Source::TaskClock if rings == Rings::Both => perf(Counter::TaskClock),
            Source::TaskClock => Err(io::Error::other("the task clock has no rings")),
            Source::Tsc => {
                let why = sources.hardware().err();
                // Reference cycles are TSC ticks on hardware too.
                if counter == Counter::Cycles {
                    notices.add(Notice::TimeForCycles(why.unwrap_or(NoSource::Unsupported)));
                }
                Ok(tsc)
            }
            Source::Simulated => match simulator.and_then(|tap| tap.open(counter, rings)) {
                Some(simulated) => Ok(Self::Simulated(simulated)),
                None if counter == Counter::Cycles => {
                    notices.add(Notice::TimeForCycles(NoSource::Emulated));
                    Ok(tsc)
                }
                None => Err(io::Error::other(NoSource::NotSimulated)),
            },
        }
    }

    /// Counts during the coming run, which should end after `stop_after` events.
    pub(crate) fn start(&mut self, stop_after: Option<u64>, needs: &mut Needs) -> io::Result<()> {
        needs.is_counting = true;
        match self {
            Self::Perf(perf) => perf.start(stop_after)?,
            Self::Simulated(simulated) => simulated.start(stop_after),
            Self::Tsc { khz, rings, .. } => {
                let is_filtered = *rings != Rings::Both;
                needs.splits_rings |= is_filtered;
                if let Some(ticks) = stop_after {
                    // A filtered counter may wait just short of its overflow for any time.
                    let floor = if is_filtered { MIN_INTERVAL_NS } else { 0 };
                    needs.stop_after(scale(ticks, NS_PER_MS, *khz).max(floor));
                }
            }
        }
        Ok(())
    }

    /// Stands still during the coming run.
    pub(crate) fn stop(&mut self) -> io::Result<()> {
        match self {
            Self::Perf(perf) => perf.stop(),
            Self::Simulated(_) | Self::Tsc { .. } => Ok(()),
        }
    }

    /// The run has ended. Only a clock would go on counting.
    pub(crate) fn exited(&mut self) -> io::Result<()> {
        match self {
            Self::Perf(perf) if perf.is_clock() => perf.stop(),
            _ => Ok(()),
        }
    }

    /// The events of the run that has just ended.
    pub(crate) fn collect(&mut self, stretch: Stretch) -> io::Result<u64> {
        match self {
            Self::Perf(perf) => perf.collect(),
            Self::Simulated(simulated) => Ok(simulated.collect()),
            Self::Tsc {
                khz,
                rings,
                fraction,
            } => {
                let ns = stretch.within(*rings);
                let millionths = ns % NS_PER_MS * *khz + *fraction;
                *fraction = millionths % NS_PER_MS;
                let whole = (ns / NS_PER_MS).saturating_mul(*khz);
                Ok(whole.saturating_add(millionths / NS_PER_MS))
            }
        }
    }

    /// The events in this much running time, where that is known in advance.
    pub(crate) fn events_in(&self, ns: u64) -> Option<u64> {
        match self {
            Self::Perf(perf) => perf.is_clock().then_some(ns),
            Self::Simulated(_) => None,
            Self::Tsc { khz, .. } => Some(scale(ns, *khz, NS_PER_MS)),
        }
    }

    pub(crate) fn coverage(&self) -> f64 {
        match self {
            Self::Perf(perf) => perf.coverage(),
            Self::Simulated(_) | Self::Tsc { .. } => 1.0,
        }
    }

    /// Whether it can stop the vCPU at one chosen event. An overflow that is noticed at any other
    /// stop then waits for the next event, so that its sample is of code that causes such events.
    pub(crate) fn is_precise(&self) -> bool {
        matches!(self, Self::Simulated(_))
    }

    /// What ended the last run, if one of a precise feed's events did.
    pub(crate) fn culprit(&self) -> Option<Culprit> {
        match self {
            Self::Simulated(simulated) => simulated.culprit(),
            _ => None,
        }
    }

    /// Whether an overflow may be served at the present stop.
    pub(crate) fn is_at_event(&self) -> bool {
        !self.is_precise() || self.culprit().is_some()
    }
}
