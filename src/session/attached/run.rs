//! Joins an attached VM to the collector, and passes its events to a listener until it ends.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use attach::{Ending, Observer, Sampled, Vm};
use guest_walker::GuestKernel;
use images::Cache;
use indicatif::{HumanBytes, ProgressBar};
use profile::text::counted;
use profile::{Clock, DebugRoots, DebugStore, Host, Outcome};
use protocol::Progress;
use sampler::{Samples, Sampling, Sink};

use super::kernel::learn;
use crate::collect::{Collector, CollectorOptions, Disks, Event, EventReceiver, GuestFiles};
use crate::collect::{Listener, RunFacts, Symfs, WriteError, Writer, explain_lack};
use crate::config::{AttachConfig, Measurement};
use crate::messages::say;
use crate::session::{header, signals, status_line};
use crate::units::nanos;

/// Polls come this often too.
const LOOK_AROUND: Duration = Duration::from_millis(100);
/// How long sampling may take to end. A vCPU's thread can be stuck in its host's kernel.
const PATIENCE: Duration = Duration::from_secs(10);

/// A VM whose kernel has been learnt, and that is ready to be sampled.
pub struct Attached {
    vm: Vm,
    kernel: Arc<GuestKernel>,
    collector: Collector,
    events: EventReceiver,
    plan: Sampling,
    duration: Option<Duration>,
    status_line: ProgressBar,
    pub facts: RunFacts,
}

pub struct Finished {
    pub outcome: Outcome,
    /// Why it ended, if not as the user asked.
    pub reason: Option<&'static str>,
    pub failure: Option<anyhow::Error>,
}

impl Attached {
    /// `measure` says what to take of a guest with so many vCPUs. `servers` have programs by build id.
    pub fn prepare(
        config: &AttachConfig,
        measure: impl Fn(u8) -> Result<Measurement>,
        servers: Option<Arc<dyn DebugStore>>,
    ) -> Result<Self> {
        // What is wrong with the options is said before the VM is touched.
        measure(u8::MAX)?;
        for disk in &config.disks {
            std::fs::File::open(disk)
                .with_context(|| format!("cannot read --disk {}", disk.display()))?;
            ensure!(
                Disks::can_read(disk),
                "--disk {}: it is no raw image with an ext4 file system; for any other, mount a copy and give that to --symfs",
                disk.display()
            );
        }
        // Ctrl-Z could freeze vmprof just while it holds a vCPU.
        signal_hook::flag::register(libc::SIGTSTP, Arc::default())?;
        let context = || format!("cannot attach to {}", config.pid);
        let mut vm = Vm::attach(config.pid).with_context(context)?;
        let cache = Cache::open()?;
        let measurement = measure(vm.vcpu_count())?;
        let status_line = status_line::new(config.shows_progress)?;
        status_line.set_message("reading the guest's kernel");
        status_line.enable_steady_tick(Duration::from_millis(120));

        let symfs = Symfs::index(measurement.symfs.clone());
        let stores = Vec::from_iter(
            [Arc::new(symfs.clone()) as _]
                .into_iter()
                .chain(servers.clone()),
        );
        let kernel = learn(&vm, config, &cache, &stores)?;
        let unplaced_bytes = vm.locate(&kernel.walkable).with_context(context)?;
        status_line.suspend(|| {
            (kernel.walkable.tables().missing().iter()).for_each(|it| say(&explain_lack(it)));
            if let absent @ 1.. = vm.absent_vcpus() {
                say(&format!(
                    "warning: leaving out {} that no thread is running, being unplugged or held up in the VMM",
                    counted(absent as u64, "vCPU")
                ));
            }
            if unplaced_bytes > 0 {
                say(&format!(
                    "warning: {} of the guest's memory, probably hot-plugged, was not found in the VMM's; stacks that lie there end early",
                    HumanBytes(unplaced_bytes)
                ));
            }
        });

        let own_disks = vm.open_files().into_iter().filter(|it| Disks::can_read(it));
        let files = GuestFiles {
            server: None,
            writable: Vec::new(),
            disks: config.disks.iter().cloned().chain(own_disks).collect(),
        };
        let options = CollectorOptions {
            kernel: kernel.symbols,
            roots: measurement.symfs.clone(),
            symfs,
            servers,
            prebuilds_tables: false,
            is_patient: false,
        };
        let (collector, events) = Collector::new(options, &cache, files)?;
        let mut header = header::of_measurement(&measurement, None);
        header.command = vec!["vmprof".into(), "attach".into(), vm.pid().to_string()];
        (header.host, header.vcpus, header.kernel) =
            (Host::Kvm, vm.vcpu_count().into(), kernel.release);
        header.provenance.kernel_build_id = kernel.build_id;
        Ok(Self {
            vm,
            kernel: kernel.walkable,
            collector,
            events,
            plan: Sampling {
                seed: std::process::id().into(),
                ..measurement.sampling.unwrap_or_default()
            },
            duration: config.duration.filter(|it| !it.is_zero()),
            status_line,
            facts: RunFacts {
                header,
                clock: Clock::Wall,
                delay: measurement.delay,
                ..RunFacts::default()
            },
        })
    }

    pub fn debug_roots(&self) -> DebugRoots {
        self.collector.debug_roots.clone()
    }

    /// A listener that records this run. `name` is what to call `out` in an error.
    pub fn writer<W: Write>(&self, out: W, name: String) -> Result<Writer<W>, WriteError> {
        Writer::new(out, name, &self.facts, self.debug_roots())
    }

    /// Where lines for the user go, so that they do not tear the progress.
    pub fn status_line(&self) -> ProgressBar {
        self.status_line.clone()
    }

    /// Every task's stack, as text.
    pub fn dump(self) -> Result<String> {
        // Nobody listens, and a queue with no reader takes all.
        drop(self.events);
        let dump =
            Sampled::new(self.vm, self.kernel, &self.collector).dump(&mut &self.collector)?;
        (&self.collector).dump(Samples(&dump.samples));
        let header = &self.facts.header;
        let mut text = format!(
            "Linux {}, {}",
            header.kernel,
            counted(header.vcpus.into(), "vCPU")
        );
        for cpu in dump.absent_vcpus {
            text += &format!("\n\nvCPU {cpu}: outside the guest; its thread waits for the VMM");
        }
        self.collector.write_whole_dump(&mut text);
        self.status_line.finish_and_clear();
        Ok(text + "\n")
    }

    /// Samples until the time is up, a signal comes, `listener` has had enough or the guest ends.
    pub fn run(self, listener: &mut impl Listener) -> Result<Finished> {
        let Self {
            vm,
            kernel,
            collector,
            events,
            plan,
            duration,
            status_line,
            facts,
        } = self;
        let (mut signals, must_stop) = (signals::catch()?, Arc::<AtomicBool>::default());
        status_line.set_message("reading the guest's programs");
        let is_stopping = must_stop.clone();
        let sampling = thread::Builder::new()
            .name("control".into())
            .spawn(move || {
                let observer = ToCollector {
                    collector: &collector,
                    duration,
                    must_stop: &is_stopping,
                };
                Sampled::new(vm, kernel, &collector).record(&plan, nanos(facts.delay), &observer)
            })?;

        let (mut start_ns, mut now_ns, mut taken) = (0, 0, 0);
        let (mut failure, mut stopping_since) = (None, None);
        loop {
            let is_last_round = sampling.is_finished();
            if signals.pending().count() > 0 || failure.is_some() || listener.wants_stop() {
                must_stop.store(true, Relaxed);
                stopping_since.get_or_insert_with(Instant::now);
            }
            let Some(event) = events.next(LOOK_AROUND) else {
                if is_last_round || stopping_since.is_some_and(|it| it.elapsed() > PATIENCE) {
                    break;
                }
                continue;
            };
            match &event {
                &Event::Started(time_ns) => start_ns = time_ns,
                Event::Progress(progress) => {
                    (now_ns, taken) = (
                        progress.time_ns,
                        taken + progress.tally.taken - progress.tally.idle,
                    );
                    if !status_line.is_hidden() {
                        status_line
                            .set_message(format!("{taken} samples; Ctrl-C ends the recording"));
                    }
                }
                _ => {}
            }
            if failure.is_none() {
                failure = listener.hear(event).err();
            }
        }
        status_line.finish_and_clear();

        let ending = match sampling.is_finished().then(|| sampling.join()) {
            Some(Ok(ending)) => ending.context("cannot start sampling"),
            Some(Err(_)) => Err(anyhow!("vmprof panicked")),
            None => Ok(Ending::AsAsked),
        };
        let reason = ending.as_ref().ok().and_then(|ending| match ending {
            Ending::AsAsked => None,
            Ending::Paused => Some("the VM was paused"),
            Ending::Rebooted => Some("the guest rebooted"),
            Ending::Exited => Some("the VM has ended"),
        });
        let failure = failure.or(ending.err());
        Ok(Finished {
            outcome: Outcome {
                exit_status: failure.is_some().into(),
                duration_ns: now_ns.saturating_sub(start_ns),
                inputs_digest: None,
                interrupted: failure.is_some(),
            },
            reason,
            failure,
        })
    }
}

struct ToCollector<'a> {
    collector: &'a Collector,
    duration: Option<Duration>,
    must_stop: &'a AtomicBool,
}

impl Observer for ToCollector<'_> {
    fn sink(&self) -> impl Sink {
        self.collector
    }

    fn started(&self, time_ns: u64) -> u64 {
        self.collector.events.send(Event::Started(time_ns), 0);
        (self.duration).map_or(u64::MAX, |it| time_ns.saturating_add(nanos(it)))
    }

    fn progress(&self, progress: Progress) -> bool {
        self.collector.events.send_progress(progress);
        !self.must_stop.load(Relaxed)
    }
}
