//! `vmprof stat`: counts instead of sampling.

mod column;
mod counts;
mod json;
mod output;
mod processes;
mod ratios;
mod summary;
mod text;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use agent::protocol::{Counting, FromAgent, MAX_COUNTED_PROCESSES, PerfEvent};
use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use guest_walker::Hook;
use pmu::event::{Counter, EventKind, EventSpec, GuestEvent, Rings};
use pmu::model::{Model, in_simulating_guest};
use pmu::{Period, Request, Source, Sources};
use protocol::{PmuOffer, Readings};
use sampler::{Samples, Sampling};

use self::column::Column;
use self::counts::{Interval, Ledger};
use self::processes::SampledCounts;
use self::summary::Summary;
use super::options::{VmOptions, source_of};
use crate::collect::{Event, Listener};
use crate::config::RunConfig;
use crate::events::{self, KernelEvent};
use crate::session::Session;
use crate::units::{self, nanos};

/// The engine is polled about this often, and the agent's reports must not outweigh the workload.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_COUNTERS: usize = 16;

const DEFAULT_COUNTERS: [Counter; 4] = [
    Counter::Cycles,
    Counter::Instructions,
    Counter::Branches,
    Counter::BranchMisses,
];

const DEFAULT_SIMULATED_COUNTERS: [Counter; 2] = [Counter::CacheReferences, Counter::CacheMisses];

/// Count events, time and exits while a command runs in a guest
#[derive(Args, Debug)]
#[command(after_help = "Examples:
  vmprof stat -- python3 -c 'print(2**100)'
  vmprof stat -e instructions,cache-misses,branch-misses -- ./program
  vmprof stat -e cycles:u,cycles:k --per-process -- make
  vmprof stat -e syscalls,syscalls:fsync,probe:submit_bio -- ./program
  vmprof stat --vcpus 2 --per-cpu -I 500 --json -o counts.json -- ./server")]
pub struct Stat {
    /// Counters with :u or :k, and kernel events; see `vmprof list` [default: cycles, and with a PMU or --simulate instructions and misses]
    #[arg(short, long = "event", value_name = "EVENT", value_delimiter = ',')]
    events: Vec<events::Event>,

    /// Also give the counts of the command and of each descendant, when it exits
    #[arg(long, conflicts_with = "no_agent")]
    per_process: bool,

    /// Also give each vCPU's counts
    #[arg(long)]
    per_cpu: bool,

    /// Also give the counts of each interval this long. A bare number is milliseconds
    #[arg(short = 'I', long, visible_alias = "interval-print", value_name = "MS", value_parser = interval)]
    interval: Option<Duration>,

    /// Write one JSON object when the command ends
    #[arg(long)]
    json: bool,

    /// Write here instead of to stderr
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    vm: VmOptions,
}

fn interval(text: &str) -> Result<Duration, String> {
    let is_bare = !text.contains(char::is_alphabetic);
    match units::duration(&format!("{text}{}", if is_bare { "ms" } else { "" }))? {
        short if short < MIN_INTERVAL => Err("the shortest interval is 10ms".into()),
        interval => Ok(interval),
    }
}

impl Stat {
    pub fn run(&self) -> Result<ExitCode> {
        let (mut config, backend) = self.vm.clone().configure(&self.events)?;
        let capabilities = backend.capabilities();
        let columns = self.plan(&mut config, &capabilities.sources)?;
        let mut out = output::open(self.output.as_deref())?;
        let counters = config.measurement.counters.requests.len();
        let session = Session::prepare(&config, &*backend)?;
        let simulation = session.simulation().cloned();
        let kernel = session.kernel().release.clone();

        let interval_ns = self.interval.map(nanos);
        let mut listener = Hearing {
            options: self,
            columns: &columns,
            out: &mut out,
            ledger: Ledger::new(config.vcpus, counters, interval_ns, !config.no_agent),
            intervals: Vec::new(),
            has_heading: false,
            born: Vec::new(),
            sampled: SampledCounts::default(),
        };
        let conclusion = session.run(&mut listener)?;
        let (status, elapsed_ns) = (conclusion.announce(), conclusion.outcome.duration_ns);
        // A guest that never started its command, or a host that was cut off, has counted nothing.
        if let Some(cpus) = listener.ledger.totals().filter(|_| elapsed_ns > 0) {
            for interval in listener.ledger.last_intervals(elapsed_ns) {
                listener.show(interval)?;
            }
            let summary = Summary {
                command: &config.command,
                per_cpu: self.per_cpu,
                per_process: self.per_process,
                has_intervals: self.interval.is_some(),
                columns: &columns,
                host: capabilities.host,
                clock: capabilities.clock,
                simulation: simulation.as_ref(),
                kernel: &kernel,
                exit_status: conclusion.status,
                elapsed_ns,
                cpus,
                coverage: listener.ledger.coverage(),
                intervals: listener.intervals,
                processes: processes::with_descendants(
                    listener.sampled.add_to(listener.born, &columns),
                    columns.len(),
                ),
            };
            let text = if self.json {
                json::summary(&summary)
            } else {
                text::summary(&summary)
            };
            out.write_all(text.as_bytes())
                .context("cannot write the counts")?;
        }
        Ok(status)
    }

    /// The columns are the counters, in the order of their requests, the events that detours count, and
    /// then those that the agent does.
    fn plan(&self, config: &mut RunConfig, sources: &Sources) -> Result<Vec<Column>> {
        let (offers_pmu, has_agent) = (config.offers_pmu(), !config.no_agent);
        let offer = config.pmu;
        let measurement = &mut config.measurement;
        let spec = &mut measurement.counters;
        let mut columns = Vec::new();
        for (event, (counter, rings)) in (0..).zip(self.counters(sources)?) {
            let sources = sources.for_rings(rings);
            let source = source_of(counter, &sources)?;
            ensure!(
                !self.per_process || offers_pmu || source == Source::TaskClock,
                "--per-process counts {counter} with the guest's PMU; leave out `--pmu off`"
            );
            spec.requests.push((
                event,
                Request {
                    counter,
                    rings,
                    period: None,
                },
            ));
            let asked = EventSpec {
                kind: EventKind::Counter(counter),
                rings,
            };
            let name = sources.measured_event(&asked).to_string();
            measurement.events.push(events::Event::Host(asked));
            // The guest's cycle counter is the one that every model can feed with time.
            let is_as_cycles = sources.of(Counter::Cycles) == Ok(source) && source == Source::Tsc;
            let (kind, config) = if sources.simulates() {
                in_simulating_guest(sources.measured(counter))
            } else if is_as_cycles {
                Counter::Cycles
            } else {
                counter
            }
            .perf_id();
            columns.push(Column {
                name,
                unit: source.unit(),
                source: source.name(),
                in_guest: Some(PerfEvent {
                    exclude_user: rings == Rings::Kernel,
                    exclude_kernel: rings == Rings::User,
                    ..PerfEvent::new(kind, config)
                }),
            });
        }
        if self.per_process && sources.simulates() {
            require_guest_counters(&columns, offer)?;
        }
        let interval_ns = self.interval.map(nanos);
        for event in self.hooked_events(has_agent)? {
            columns.push(Column::of_kernel(event.to_string(), None));
            measurement.events.push(events::Event::Kernel(event));
        }
        // Only a sample says whose an event is.
        if self.per_process && measurement.events.len() > spec.requests.len() {
            measurement.kernel_period = Some(Period::Events(1));
            measurement.sampling = Some(Sampling {
                cpus: (0..config.vcpus).collect(),
                ..Sampling::default()
            });
        }
        if has_agent {
            columns.extend(GuestEvent::ALL.map(|event| {
                let in_guest = match event {
                    GuestEvent::ContextSwitches => PerfEvent::CONTEXT_SWITCHES,
                    GuestEvent::PageFaults => PerfEvent::PAGE_FAULTS,
                };
                Column::of_kernel(event.name().into(), Some(in_guest))
            }));
            let wanted = columns.iter().filter(|_| self.per_process);
            let per_process = wanted.filter_map(|column| column.in_guest).collect();
            measurement.reports.counters = Some(Counting {
                interval_ns,
                per_process,
            });
        }
        spec.readings = Some(Readings { interval_ns });

        measurement.outputs.extend(self.output.clone());
        Ok(columns)
    }

    /// The agent always counts two of the kernel's events.
    fn hooked_events(&self, has_agent: bool) -> Result<Vec<KernelEvent>> {
        let mut hooked = Vec::new();
        for event in &self.events {
            match event {
                events::Event::Kernel(KernelEvent::Guest(_)) if has_agent => {}
                events::Event::Kernel(it) if !hooked.contains(it) => hooked.push(it.clone()),
                _ => {}
            }
        }
        ensure!(
            hooked.len() <= usize::from(Hook::COUNTDOWNS),
            "at most {} kernel events can be counted at once",
            Hook::COUNTDOWNS
        );
        Ok(hooked)
    }

    fn counters(&self, sources: &Sources) -> Result<Vec<(Counter, Rings)>> {
        if self.events.is_empty() {
            let more = DEFAULT_SIMULATED_COUNTERS.into_iter();
            let defaults = DEFAULT_COUNTERS
                .into_iter()
                .chain(more.filter(|_| sources.simulates()));
            let whole = defaults.clone().filter(|&it| sources.of(it).is_ok());
            let in_user_mode = defaults.filter(|&it| sources.needs_user_mode(it));
            return Ok((whole.map(|counter| (counter, Rings::Both)))
                .chain(in_user_mode.map(|counter| (counter, Rings::User)))
                .collect());
        }
        let measured = |(counter, rings)| (sources.for_rings(rings).measured(counter), rings);
        let mut counters = Vec::new();
        for event in self.events.iter().filter_map(events::Event::on_host) {
            match event.kind {
                EventKind::Counter(counter)
                    if !counters
                        .iter()
                        .any(|&other| measured(other) == measured((counter, event.rings))) =>
                {
                    counters.push((counter, event.rings));
                }
                EventKind::Timer(_) => {
                    bail!("{event} is a timer; sample with it in `vmprof record`")
                }
                EventKind::Counter(_) | EventKind::Guest(_) => {}
            }
        }
        ensure!(
            counters.len() <= MAX_COUNTERS,
            "at most {MAX_COUNTERS} counters can be counted at once"
        );
        Ok(counters)
    }
}

/// The agent counts each process with the guest's PMU, which on the emulated host is AMD's by default.
fn require_guest_counters(columns: &[Column], offer: PmuOffer) -> Result<()> {
    let has = |event: &str| usize::from(columns.iter().any(|it| it.name.starts_with(event)));
    let most = match offer {
        PmuOffer::Model(Model::AmdLegacy) => 4,
        // Each of these two has a fixed counter.
        PmuOffer::Model(Model::Intel) => 4 + has("instructions") + has("estimated-cycles"),
        _ => 6,
    };
    let needed = columns
        .iter()
        .filter(|it| it.source != Source::TaskClock.name());
    ensure!(
        needed.count() <= most,
        "--per-process counts at most {most} of these events, with the guest's PMU; name fewer with -e"
    );
    Ok(())
}

struct Hearing<'a> {
    options: &'a Stat,
    columns: &'a [Column],
    out: &'a mut dyn Write,
    ledger: Ledger,
    /// Kept for JSON only: text is written as it comes.
    intervals: Vec<Interval>,
    has_heading: bool,
    born: Vec<agent::protocol::ProcessCounts>,
    sampled: SampledCounts,
}

impl Hearing<'_> {
    fn show(&mut self, interval: Interval) -> Result<()> {
        if self.options.json {
            self.intervals.push(interval);
            return Ok(());
        }
        let with_heading = !std::mem::replace(&mut self.has_heading, true);
        let text = text::interval(&interval, self.columns, self.options.per_cpu, with_heading);
        self.out
            .write_all(text.as_bytes())
            .context("cannot write the counts")
    }
}

impl Listener for Hearing<'_> {
    fn hear(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Progress(progress) => self.ledger.add_totals(progress.totals),
            Event::Samples(bytes) => Samples(&bytes).for_each(|(it, _)| self.sampled.add(&it)),
            Event::Agent(FromAgent::Starting { time_ns, .. }) => self.ledger.start(time_ns),
            Event::Agent(FromAgent::Counters { time_ns, cpus }) => {
                self.ledger.add_report(time_ns, cpus)
            }
            Event::Agent(FromAgent::ProcessCounts(processes)) => {
                ensure!(
                    self.born.len() + processes.len() <= MAX_COUNTED_PROCESSES,
                    "the guest reported more than {MAX_COUNTED_PROCESSES} processes"
                );
                self.born.extend(processes);
            }
            _ => {}
        }
        while let Some(interval) = self.ledger.next_interval() {
            self.show(interval)?;
        }
        Ok(())
    }
}
