//! The options for the guest's PMU, and for what feeds counters.

use anyhow::{Result, anyhow, bail, ensure};
use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};
use pmu::event::Counter;
use pmu::model::Model;
use pmu::{Source, Sources};
use protocol::PmuOffer;
use simulator::Geometry;

use super::geometry::geometry;

/// Another way to give `--pmu-model` and `--task-clock-cycles`.
const VARIABLE: &str = "VMPROF_TEST_PMU";

#[derive(Args, Clone, Debug)]
pub struct PmuOptions {
    /// Offer the guest a virtual PMU [default: on, unless --no-agent]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pmu: Option<bool>,

    /// Offer this PMU, to try another of the guest's drivers [default: that of the host's vendor]
    #[arg(long, value_name = "MODEL", value_enum, ignore_case = true)]
    pmu_model: Option<OtherModel>,

    /// Feed cycle counters from the host's task-clock event, in nanoseconds
    #[arg(long)]
    task_clock_cycles: bool,

    /// Simulate the PMU's events, for the guest's own perf too. An -e that needs it turns it on
    #[arg(long)]
    pub simulate: bool,

    /// The simulated caches' sizes and ways, with lines of 64 bytes [default: L1I=32K/8,L1D=32K/8,LL=8M/16]
    #[arg(long, value_name = "NAME=SIZE/WAYS,...", value_parser = geometry)]
    pub cache: Option<Geometry>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum OtherModel {
    /// Architectural version 2. On another vendor's processor the guest is told that it is Intel's
    Intel,
    /// The K7's four counters. It needs an AMD processor, which the emulated host has
    AmdLegacy,
}

impl PmuOptions {
    /// The guest's PMU, and whether the task clock feeds cycles.
    pub fn resolve(&self, has_agent: bool) -> Result<(PmuOffer, bool)> {
        let is_offered = self.pmu.unwrap_or(has_agent || self.pmu_model.is_some());
        ensure!(
            is_offered || self.pmu_model.is_none(),
            "--pmu-model offers a PMU; leave out `--pmu off`"
        );
        let (mut model, mut task_clock) = (None, self.task_clock_cycles);
        for word in std::env::var(VARIABLE)
            .unwrap_or_default()
            .split_terminator(',')
        {
            match OtherModel::from_str(word, false) {
                Ok(named) => model = Some(named),
                Err(_) if word == "task-clock" => task_clock = true,
                Err(_) => bail!("{VARIABLE} takes amd-legacy, intel and task-clock, not {word:?}"),
            }
        }
        let offer = match self.pmu_model.or(model) {
            _ if !is_offered => PmuOffer::Off,
            None => PmuOffer::OfHostsVendor,
            Some(OtherModel::Intel) => PmuOffer::Model(Model::Intel),
            Some(OtherModel::AmdLegacy) => PmuOffer::Model(Model::AmdLegacy),
        };
        Ok((offer, task_clock))
    }
}

/// Refuses a counter that has no source, rather than report zero for it.
pub fn source_of(counter: Counter, sources: &Sources) -> Result<Source> {
    let refusal = |why| match sources.needs_user_mode(counter) {
        true => anyhow!("cannot count {counter}: {why}; use `-e {counter}:u`"),
        false if counter.simulated().is_some() => {
            anyhow!("cannot count {counter}: {why}; to simulate it, use `--host emulated`")
        }
        false => anyhow!("cannot count {counter}: {why}; `vmprof list` shows what can be"),
    };
    sources.of(counter).map_err(refusal)
}
