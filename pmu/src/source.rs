//! What can feed each counter on a given host.

use std::borrow::Cow;
use std::io;

use serde::{Deserialize, Serialize};

use crate::cores::host_has_pmu;
use crate::event::{Counter, EventKind, EventSpec, Rings};
use crate::perf::PerfCounter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// The host's PMU, counting only while the guest runs.
    Hardware,
    /// The host's software clock event, enabled only while the vCPU runs.
    TaskClock,
    /// Running time, at the TSC's rate.
    Tsc,
    /// The emulated host's models of a processor.
    Simulated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum NoSource {
    #[error("the host has no PMU")]
    NoPmu,
    #[error("the emulated host has no PMU")]
    Emulated,
    #[error(
        "the host forbids perf events that count the guest's kernel (`sudo sysctl kernel.perf_event_paranoid=1` allows them, and 2 those with :u)"
    )]
    Forbidden,
    #[error("the host cannot count it")]
    Unsupported,
    #[error("it can only be simulated")]
    OnlySimulated,
    #[error("this run does not simulate it; add --simulate")]
    NotSimulated,
}

/// The source of every counter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sources {
    /// The named events that the host's PMU has, or why it has none.
    hardware: Result<Vec<Counter>, NoSource>,
    /// Those that it has for user mode, where the host allows no more.
    user_only: Option<Vec<Counter>>,
    task_clock: Result<(), NoSource>,
    cycles_by_task_clock: bool,
    simulates: bool,
}

/// Time alone.
impl Default for Sources {
    fn default() -> Self {
        Self {
            hardware: Err(NoSource::NoPmu),
            user_only: None,
            task_clock: Err(NoSource::Unsupported),
            simulates: false,
            cycles_by_task_clock: false,
        }
    }
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hardware => "host-pmu",
            Self::TaskClock => "host-task-clock",
            Self::Tsc => "tsc",
            Self::Simulated => "simulated",
        }
    }

    /// What one count is.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Hardware | Self::Simulated => "events",
            Self::TaskClock => "ns",
            Self::Tsc => "ticks",
        }
    }
}

impl Sources {
    /// Asks this host's kernel.
    pub fn probe() -> Self {
        let open = |counter, rings, otherwise| match PerfCounter::open(counter, rings) {
            Ok(_) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(NoSource::Forbidden)
            }
            Err(_) => Err(otherwise),
        };
        let hardware_in = |rings| {
            let is_counted = |&it: &Counter| open(it, rings, NoSource::Unsupported).is_ok();
            open(Counter::Cycles, rings, NoSource::NoPmu)
                // Permission is checked first, so a refusal does not show that there is a PMU.
                .map_err(|why| if host_has_pmu() { why } else { NoSource::NoPmu })
                .map(|()| Counter::named().filter(is_counted).collect())
        };
        let hardware = hardware_in(Rings::Both);
        let user_only = (hardware == Err(NoSource::Forbidden))
            .then(|| hardware_in(Rings::User).ok())
            .flatten();
        Self {
            hardware,
            user_only,
            task_clock: open(Counter::TaskClock, Rings::Both, NoSource::Unsupported),
            ..Self::default()
        }
    }

    /// What the emulated host has.
    pub fn emulated() -> Self {
        Self {
            hardware: Err(NoSource::Emulated),
            task_clock: Ok(()),
            ..Self::default()
        }
    }

    /// What the emulated host has with its simulator.
    pub fn simulated() -> Self {
        Self {
            simulates: true,
            ..Self::emulated()
        }
    }

    pub fn simulates(&self) -> bool {
        self.simulates
    }

    /// Feeds cycles from the task clock, which puts a guest's perf on top of host perf events and
    /// their signals even where there is no PMU. For tests.
    pub fn with_cycles_by_task_clock(self) -> Self {
        Self {
            cycles_by_task_clock: true,
            ..self
        }
    }

    /// The sources for counting in these rings alone. The other methods answer for both rings.
    pub fn for_rings(&self, rings: Rings) -> Cow<'_, Self> {
        match (rings, &self.user_only) {
            (Rings::User, Some(counted)) => Cow::Owned(Self {
                hardware: Ok(counted.clone()),
                ..self.clone()
            }),
            _ => Cow::Borrowed(self),
        }
    }

    /// Whether `counter` is counted with `:u`, and is not without it.
    pub fn needs_user_mode(&self, counter: Counter) -> bool {
        let in_user_mode = self.for_rings(Rings::User).of(counter);
        in_user_mode.is_ok() && in_user_mode != self.of(counter)
    }

    /// Why the host's PMU cannot be used, if it cannot.
    pub fn hardware(&self) -> Result<(), NoSource> {
        self.hardware.as_ref().map(drop).map_err(|why| *why)
    }

    /// What is really counted when this is asked for, and so what results are called: neither time nor
    /// an estimate is ever called cycles.
    pub fn measured(&self, counter: Counter) -> Counter {
        match self.of(counter) {
            Ok(Source::Tsc) => Counter::TscTicks,
            Ok(Source::TaskClock) => Counter::TaskClock,
            Ok(Source::Simulated) if counter == Counter::Cycles => Counter::EstimatedCycles,
            _ => counter,
        }
    }

    /// As [`Self::measured`], for any event, in its own rings.
    pub fn measured_event(&self, event: &EventSpec) -> EventSpec {
        let kind = match event.kind {
            EventKind::Counter(asked) => {
                EventKind::Counter(self.for_rings(event.rings).measured(asked))
            }
            _ => event.kind.clone(),
        };
        EventSpec { kind, ..*event }
    }

    pub fn of(&self, counter: Counter) -> Result<Source, NoSource> {
        match (counter, &self.hardware) {
            (Counter::TscTicks, _) => Ok(Source::Tsc),
            (Counter::TaskClock, _) => self.task_clock.map(|()| Source::TaskClock),
            (Counter::Cycles, _) if self.cycles_by_task_clock => self.of(Counter::TaskClock),
            _ if self.simulates && counter.simulated().is_some() => Ok(Source::Simulated),
            (Counter::EstimatedCycles, _) => Err(NoSource::OnlySimulated),
            (Counter::Raw(_), Ok(_)) => Ok(Source::Hardware),
            (_, Ok(counted)) if counted.contains(&counter) => Ok(Source::Hardware),
            (Counter::Cycles | Counter::RefCycles, _) => Ok(Source::Tsc),
            (_, Ok(_)) => Err(NoSource::Unsupported),
            (_, Err(why)) => Err(*why),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cycles_fall_back_to_time() {
        let emulated = Sources::emulated();
        assert_eq!(emulated.of(Counter::Cycles), Ok(Source::Tsc));
        assert_eq!(emulated.of(Counter::Instructions), Err(NoSource::Emulated));
        assert_eq!(emulated.of(Counter::Raw(0x76)), Err(NoSource::Emulated));

        let partial = Sources {
            hardware: Ok(vec![Counter::Cycles]),
            ..emulated
        };
        assert_eq!(partial.of(Counter::Cycles), Ok(Source::Hardware));
        assert_eq!(partial.of(Counter::Raw(0x76)), Ok(Source::Hardware));
        assert_eq!(partial.of(Counter::RefCycles), Ok(Source::Tsc));
        assert_eq!(partial.of(Counter::Branches), Err(NoSource::Unsupported));
    }
}
