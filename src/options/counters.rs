//! What the engine is to count, and from which sources.

use anyhow::{Result, anyhow, bail};
use emulated_host::Clock;
use engine::counters::{GuestPmu, PmuSpec};
use pmu::event::Counter;
use pmu::model::Model;
use pmu::{Source, Sources};

use super::VmOptions;
use crate::host::HostKind;

/// Lets tests try each driver, and host perf events, on a host with one vendor and no PMU.
const TEST_VARIABLE: &str = "VMPROF_TEST_PMU";

impl VmOptions {
    /// The guest's PMU and the host's sources.
    pub fn pmu_spec(&self) -> Result<PmuSpec> {
        let (mut sources, slow_exits) = match HostKind::choose(self)? {
            HostKind::Kvm => (Sources::probe(), false),
            // Counted in instructions, an emulated exit is as cheap as a real one.
            HostKind::Emulated { clock, .. } => (Sources::emulated(), clock == Clock::Wall),
        };
        let mut guest_pmu = GuestPmu::OfHostsVendor;
        for word in std::env::var(TEST_VARIABLE)
            .unwrap_or_default()
            .split_terminator(',')
        {
            match word {
                "amd-legacy" => guest_pmu = GuestPmu::Forced(Model::AmdLegacy),
                "intel" => guest_pmu = GuestPmu::Forced(Model::Intel),
                "task-clock" => sources = sources.with_cycles_by_task_clock(),
                _ => bail!("{TEST_VARIABLE} takes amd-legacy, intel and task-clock, not {word:?}"),
            }
        }
        if !self.offers_pmu() {
            guest_pmu = GuestPmu::Off;
        }
        Ok(PmuSpec {
            sources,
            slow_exits,
            guest_pmu,
        })
    }
}

/// Refuses a counter that has no source, rather than report zero for it.
pub fn source_of(counter: Counter, spec: &PmuSpec) -> Result<Source> {
    let refusal = |why| anyhow!("cannot count {counter}: {why}; `vmprof list` shows what can be");
    spec.sources.of(counter).map_err(refusal)
}
