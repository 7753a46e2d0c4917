//! `vmprof list`: the events that can be counted or sampled here, and from what source.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use pmu::event::{Counter, Rings};
use pmu::{Source, Sources};
use profile::Host;
use serde::Serialize;
use simulator::Geometry;

use crate::backend;
use crate::cli::options::{HostOption, hosts};
use crate::cli::stdout::print;

const KERNEL_EVENTS: [(&str, &str); 5] = [
    ("context-switches", "a thread leaves its vCPU"),
    ("page-faults", "a page fault, with its address and mapping"),
    ("syscalls", "any system call of a 64-bit program"),
    ("syscalls:NAME", "one of them, as in syscalls:fsync"),
    ("probe:FUNCTION", "a call of one of the kernel's functions"),
];

/// List the events that can be counted or sampled here, and their sources
#[derive(Args, Debug)]
#[command(after_help = "Examples:\n  vmprof list\n  vmprof list --host emulated --json")]
pub struct List {
    /// The host to list them for
    #[arg(long, value_parser = hosts(), default_value = "auto", ignore_case = true)]
    host: HostOption,

    /// Write JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    /// `None` if the event is not available.
    source: Option<&'static str>,
    unit: Option<&'static str>,
    /// The subcommands that take it.
    commands: &'static [&'static str],
    description: String,
}

impl List {
    pub fn run(&self) -> Result<ExitCode> {
        let entries = entries(&backend::sources(self.host), self.host != Some(Host::Kvm));
        if self.json {
            return print(&format!("{:#}\n", serde_json::to_value(entries)?));
        }
        let line = |name: &str, source: &str, commands: &str, description: &str| {
            format!("{name:<26}{source:<17}{commands:<13}{description}\n")
        };
        let mut text = line("EVENT", "SOURCE", "FOR", "WHAT IT IS");
        for entry in entries {
            let source = entry.source.unwrap_or("none");
            text += &line(
                &entry.name,
                source,
                &entry.commands.join(" "),
                &entry.description,
            );
        }
        text += "\nAdd :u or :k to a timer or a counter for user or kernel mode alone. N is hertz, or an interval such as 20ms.\n";
        if self.host != Some(Host::Kvm) {
            text += &format!(
                "The simulated caches are {}, unless --cache gives others.\n",
                Geometry::default()
            );
        }
        print(&text)
    }
}

fn entries(sources: &Sources, may_simulate: bool) -> Vec<Entry> {
    let timer = |name: &str, description: &str| Entry {
        name: name.into(),
        source: Some("host-timer"),
        unit: Some("ns"),
        commands: &["record"],
        description: description.into(),
    };
    let entry = |name: String, counter, sources: &Sources| {
        let source = sources.of(counter).or_else(|why| {
            let is_simulated = may_simulate && backend::stands_in(counter, why);
            is_simulated.then_some(Source::Simulated).ok_or(why)
        });
        Entry {
            name,
            source: source.ok().map(Source::name),
            unit: source.ok().map(Source::unit),
            commands: if source.is_ok() {
                &["record", "stat"]
            } else {
                &[]
            },
            description: match source {
                Ok(Source::Hardware) => "counted while the guest runs".into(),
                Ok(Source::Simulated) if counter == Counter::EstimatedCycles => {
                    "simulated instructions and misses, each at a cost".into()
                }
                Ok(Source::Simulated) => "simulated on the emulated host".into(),
                Ok(Source::TaskClock) => "the host's CPU time in the vCPU".into(),
                Ok(Source::Tsc) if counter == Counter::TscTicks => {
                    "time: TSC ticks while a vCPU runs".into()
                }
                Ok(Source::Tsc) => "not counted here: tsc-ticks stands in".into(),
                Err(why) => format!("not available: {why}"),
            },
        }
    };
    let in_user_mode = sources.for_rings(Rings::User);
    let counter = |name: String, counter| {
        let with_u = (sources.needs_user_mode(counter))
            .then(|| entry(format!("{name}:u"), counter, &in_user_mode));
        [entry(name, counter, sources)].into_iter().chain(with_u)
    };
    let in_kernel = |(name, description): (&str, &str)| Entry {
        name: name.into(),
        source: Some("guest-kernel"),
        unit: Some("events"),
        commands: &["record", "stat"],
        description: description.into(),
    };
    [
        timer("profile-N", "a timer on every vCPU"),
        timer("tick-N", "a timer on one vCPU"),
    ]
    .into_iter()
    .chain(Counter::named().flat_map(|named| counter(named.to_string(), named)))
    .chain(counter("rHEX".into(), Counter::Raw(0)))
    .chain(KERNEL_EVENTS.map(in_kernel))
    .collect()
}
