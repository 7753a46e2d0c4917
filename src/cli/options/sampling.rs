//! The options that say what to sample, and what they ask of the engine.

use std::num::NonZeroU16;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use agent::protocol::PromptMarks;
use anyhow::{Result, bail, ensure};
use clap::{Arg, Args, value_parser};
use pmu::event::{Counter, EventKind, EventSpec, Rings, TimerScope};
use pmu::{Period, Request, Source, Sources};
use profile::Clock;
use protocol::ExactEvent;
use sampler::{Sampling, Target, TimerSpec};

use super::source_of;
use crate::backend::Capabilities;
use crate::cli::names::check_symfs;
use crate::config::{Measurement, RunConfig};
use crate::events::Event;
use crate::units;

/// A prime, so as not to keep step with anything that runs at a round rate.
const DEFAULT_HERTZ: u64 = 997;
const MAX_EVENTS: usize = 16;
/// Sleeping threads are many and change slowly, so they are swept at least this many times less often.
const SLEEPER_DIVISOR: u64 = 5;

/// Each with what to do for an attached guest.
#[rustfmt::skip]
const NEEDING_OWN_GUEST: [(&str, &str); 7] = [
    ("workload", "choose processes afterwards, with `vmprof report -P NAME`"),
    ("no-inherit", "choose processes afterwards, with `vmprof report -P NAME`"),
    ("switches", "--wall shows where threads wait"),
    ("paused", "--delay starts later"),
    ("boot", "`vmprof record --no-agent --boot --disk FILE` boots an image"),
    ("wakeups", "it changes the guest's kernel, so use --wall alone"),
    ("count", "give a rate with -F"),
];

pub fn hide_what_needs_own_guest(option: Arg) -> Arg {
    match option.get_long() {
        Some("event") => option.help("profile-N (every vCPU) or tick-N (one vCPU)"),
        Some("freq") => option.help("Samples a second, of each vCPU [default: 997]"),
        Some(name) if NEEDING_OWN_GUEST.iter().any(|it| it.0 == name) => option.hide(true),
        _ => option,
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingOptions {
    /// Continue each kernel sample into the user stack that entered the kernel
    #[arg(
        short = 'U',
        visible_short_alias = 'g',
        long,
        overrides_with = "guest_user"
    )]
    guest_user: bool,

    /// profile-N (every vCPU), tick-N (one vCPU), a counter with :u or :k, or a kernel event; see `vmprof list`
    #[arg(short, long = "event", value_name = "EVENT", value_delimiter = ',')]
    pub events: Vec<Event>,

    /// Samples a second: of each counter and kernel event, or with no -e, of each vCPU [default: 997]
    #[arg(short = 'F', long, visible_alias = "frequency", value_name = "HZ", value_parser = units::count)]
    freq: Option<u64>,

    /// Sample each counter and kernel event every PERIOD events [default for a kernel event: 1]
    #[arg(short = 'c', long, visible_alias = "period", value_name = "PERIOD", value_parser = units::count, conflicts_with = "freq")]
    count: Option<u64>,

    /// Frames kept per stack; 1 keeps the program counter only
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u16).range(1..))]
    depth: u16,

    /// The same as --guest-user, for perf's sake. Stacks are walked in one way, whatever the MODE
    #[arg(long, value_name = "MODE", value_parser = call_graph)]
    call_graph: Option<CallGraph>,

    /// Sample the whole guest (the default)
    #[arg(short, long, alias = "all-cpus", conflicts_with_all = ["workload", "no_inherit"])]
    all: bool,

    /// Sample the command and all its descendants, daemons too
    #[arg(long)]
    workload: bool,

    /// Sample the command's process alone
    #[arg(long)]
    no_inherit: bool,

    /// Sample only these vCPUs, as in 0,2-3
    #[arg(short = 'C', long, value_name = "LIST", value_delimiter = ',', value_parser = units::cpu_range)]
    cpu: Vec<RangeInclusive<u8>>,

    /// Keep the samples of idle vCPUs
    #[arg(long)]
    idle: bool,

    /// Start at the kernel's first instruction
    #[arg(long, conflicts_with = "paused")]
    boot: bool,

    /// Sample sleeping threads too, to show where elapsed time goes
    #[arg(long)]
    wall: bool,

    /// With --wall, record the stack of the thread or interrupt that ends each sampled wait
    #[arg(long)]
    wakeups: bool,

    /// Log context switches
    #[arg(long, alias = "switch-events")]
    switches: bool,

    /// Start sampling this much later
    #[arg(short = 'D', long, value_name = "T", value_parser = units::duration)]
    delay: Option<Duration>,

    /// Start sampling at `vmprof-mark resume`
    #[arg(long)]
    paused: bool,

    /// Another place to find the guest's binaries and debug files
    #[arg(long, value_name = "DIR")]
    symfs: Vec<PathBuf>,
}

/// perf's `fp,N` limits a stack's depth. Its `dwarf,N` is the size of a copy, which vmprof does not make.
#[derive(Clone, Copy, Debug)]
struct CallGraph {
    depth: Option<NonZeroU16>,
}

fn call_graph(text: &str) -> Result<CallGraph, &'static str> {
    let text = text.to_lowercase();
    let (mode, size) = text.split_once(',').unzip();
    match (
        mode.unwrap_or(&text).trim(),
        size.map(|it| it.trim().parse()),
    ) {
        ("fp", Some(Ok(depth))) => Ok(CallGraph { depth: Some(depth) }),
        ("fp" | "lbr", None) | ("dwarf", _) => Ok(CallGraph { depth: None }),
        _ => Err("expected fp, fp,DEPTH, dwarf or lbr; or write -g, which takes no value"),
    }
}

impl SamplingOptions {
    pub fn symfs(&self) -> &[PathBuf] {
        &self.symfs
    }

    /// The events of the recording, in order, each once.
    fn events(&self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for event in &self.events {
            if !events.contains(event) {
                events.push(event.clone());
            }
        }
        ensure!(
            events.len() <= MAX_EVENTS,
            "at most {MAX_EVENTS} events can be sampled at once"
        );
        let is_timer = |it: &EventSpec| matches!(it.kind, EventKind::Timer(_));
        if events.iter().all(|it| it.on_host().is_some_and(is_timer)) {
            ensure!(
                self.count.is_none(),
                "-c is a counter's period; name one, as in `-e cycles`"
            );
            ensure!(
                events.is_empty() || self.freq.is_none(),
                "a timer's rate is in its name, as in profile-997; leave out -F"
            );
        }
        if events.is_empty() {
            events.push(Event::Host(EventSpec::profile(
                self.freq.unwrap_or(DEFAULT_HERTZ),
            )?));
        }
        Ok(events)
    }

    pub fn measurement(&self, config: &RunConfig, sources: &Sources) -> Result<Measurement> {
        self.check(config)?;
        self.measurement_of(config.vcpus, Some(sources))
    }

    /// For a guest that is running already, which is neither changed nor given an agent.
    pub fn measurement_from_outside(&self, vcpus: u8) -> Result<Measurement> {
        let given = [
            self.workload,
            self.no_inherit,
            self.switches,
            self.paused,
            self.boot,
            self.wakeups,
            self.count.is_some(),
        ];
        if let Some(((option, instead), _)) = NEEDING_OWN_GUEST.iter().zip(given).find(|it| it.1) {
            bail!("--{option} needs a guest that vmprof starts; {instead}");
        }
        let is_timer = |it: &EventSpec| matches!(it.kind, EventKind::Timer(_));
        ensure!(
            (self.events.iter()).all(|it| it.on_host().is_some_and(is_timer)),
            "counters and the kernel's events need a guest that vmprof starts; give -e profile-N or tick-N"
        );
        if let Some(cpu) = self.cpu_beyond(vcpus) {
            bail!("--cpu {cpu}: the last vCPU is {}", vcpus - 1);
        }
        check_symfs(&self.symfs)?;
        self.measurement_of(vcpus, None)
    }

    fn cpu_beyond(&self, vcpus: u8) -> Option<u8> {
        self.cpu
            .iter()
            .map(|it| *it.end())
            .find(|&cpu| cpu >= vcpus)
    }

    /// Counters need `sources`.
    fn measurement_of(&self, vcpus: u8, sources: Option<&Sources>) -> Result<Measurement> {
        let mut measurement = Measurement {
            events: self.events()?,
            kernel_period: Some(
                (self.freq).map_or(Period::Events(self.count.unwrap_or(1)), Period::Hertz),
            ),
            wakeups: self.wakeups,
            ..Measurement::default()
        };
        let mut timers = Vec::new();
        let by_frequency = Period::Hertz(self.freq.unwrap_or(DEFAULT_HERTZ));
        let period = self.count.map_or(by_frequency, Period::Events);
        for (event, spec) in on_host(&measurement.events) {
            match &spec.kind {
                EventKind::Timer(timer) => timers.push(TimerSpec {
                    event,
                    interval_ns: timer.interval_ns,
                    rings: spec.rings,
                    every_vcpu: timer.scope == TimerScope::EveryVcpu,
                }),
                &EventKind::Counter(counter) => {
                    (sources.map(|it| source_of(counter, &it.for_rings(spec.rings))))
                        .transpose()?;
                    let request = Request {
                        counter,
                        rings: spec.rings,
                        period: Some(period),
                    };
                    measurement.counters.requests.push((event, request));
                }
                EventKind::Guest(_) => {}
            }
        }
        let target = match (self.no_inherit, self.workload) {
            (true, _) => Target::Command,
            (false, true) => Target::Workload,
            (false, false) => Target::WholeGuest,
        };
        let wanted =
            |cpu: &u8| self.cpu.is_empty() || self.cpu.iter().any(|range| range.contains(cpu));
        measurement.sampling = Some(Sampling {
            sleepers: self.wall.then(|| sleeper_timer(&timers)).transpose()?,
            timers,
            cpus: (0..vcpus).filter(wanted).collect(),
            target,
            depth: (self.call_graph.and_then(|it| it.depth))
                .map_or(self.depth, NonZeroU16::get)
                .into(),
            guest_user: self.guest_user || self.call_graph.is_some(),
            keep_idle: self.idle,
            ..Sampling::default()
        });
        measurement.reports.timeline = true;
        measurement.reports.switches = self.switches;
        measurement.from_boot = self.boot;
        measurement.delay = self.delay.unwrap_or_default();
        measurement.paused = self.paused;
        measurement.symfs.clone_from(&self.symfs);
        Ok(measurement)
    }

    /// Has the events that the simulator can count read at each region's marks.
    pub fn count_regions_exactly(&self, config: &mut RunConfig, host: &Capabilities) {
        if host.clock != Clock::Instructions || config.no_agent || !self.cpu.is_empty() {
            return;
        }
        let exact = |(index, spec): (u16, &EventSpec)| {
            let counter = match &spec.kind {
                EventKind::Timer(timer) => {
                    let sees_all_work = timer.scope == TimerScope::EveryVcpu || config.vcpus == 1;
                    (sees_all_work && !self.wall).then_some(Counter::Instructions)?
                }
                &EventKind::Counter(it) if host.sources.of(it) == Ok(Source::Simulated) => it,
                _ => return None,
            };
            let rings = spec.rings;
            Some(ExactEvent {
                index,
                counter,
                rings,
            })
        };
        let exact: Vec<_> = on_host(&config.measurement.events)
            .filter_map(exact)
            .collect();
        config.measurement.reports.prompt_marks = match config.vcpus {
            _ if exact.is_empty() => PromptMarks::None,
            1 => PromptMarks::All,
            _ => PromptMarks::OfWritersThatWait,
        };
        config.measurement.counters.exact = exact;
    }

    fn check(&self, config: &RunConfig) -> Result<()> {
        if let Some(cpu) = self.cpu_beyond(config.vcpus) {
            bail!(
                "--cpu {cpu}: the last vCPU is {}; raise --vcpus",
                config.vcpus - 1
            );
        }
        check_symfs(&self.symfs)?;
        ensure!(
            self.wall || !self.wakeups,
            "--wakeups says what ends the waits that --wall samples; add --wall"
        );
        let agents = [
            ("--workload", self.workload),
            ("--no-inherit", self.no_inherit),
            ("--switches", self.switches),
            ("--paused", self.paused),
        ];
        if let Some((option, _)) = agents.iter().find(|(_, given)| *given && config.no_agent) {
            bail!("{option} needs the agent; leave out it or --no-agent");
        }
        Ok(())
    }
}

/// Each with its index among all.
fn on_host(events: &[Event]) -> impl Iterator<Item = (u16, &EventSpec)> {
    (0..)
        .zip(events)
        .filter_map(|(index, event)| Some((index, event.on_host()?)))
}

fn sleeper_timer(timers: &[TimerSpec]) -> Result<TimerSpec> {
    let Some(&timer) = timers
        .iter()
        .find(|timer| timer.every_vcpu && timer.rings == Rings::Both)
    else {
        bail!("--wall needs a timer on every vCPU; add `-e profile-{DEFAULT_HERTZ}`");
    };
    Ok(TimerSpec {
        interval_ns: timer.interval_ns * SLEEPER_DIVISOR,
        ..timer
    })
}
