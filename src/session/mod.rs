//! One run of a guest, from its options to its exit status. Every running subcommand is one.

mod agent_link;
mod boot;
mod console;
mod disk;
mod guest_clock;
mod listener;
mod postmortem;
mod prepare;
mod queue;
mod service;
mod start;
mod supervisor;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
pub use boot::KernelFiles;
use engine::protocol::{Ending, Sampling};
use images::Kernel;
pub use listener::{Event, Listener, Measurement, Outcome};
use profile::DebugRoots;
use queue::EventReceiver;
use service::FrontEnd;
use sha2::{Digest, Sha256};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::host::Host;
use crate::lock;

/// The exit status for a failure of vmprof or of the guest's kernel.
pub const FAILURE: u8 = 125;

const LOOK_AROUND: Duration = Duration::from_millis(10);
/// `timeout` and shells signal both a process and its group. That is one request, not two.
const SAME_SIGNAL: Duration = Duration::from_millis(100);
/// How long after a signal an engine may stay silent.
const SILENCE_AFTER_SIGNAL: Duration = Duration::from_secs(10);
/// How much longer a deterministic guest then has to obey.
const DETERMINISTIC_SHUTDOWN: Duration = Duration::from_secs(20);

pub fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// A guest whose options have all been checked, and that is ready to boot.
pub struct Session {
    pub kernel: Kernel,
    pub host: Arc<Host>,
    pub debug_roots: DebugRoots,
    front_end: Arc<FrontEnd>,
    events: EventReceiver,
    /// Said when the guest starts, so that a refusal until then is the only line.
    notices: Vec<String>,
}

impl Session {
    pub fn sources(&self) -> &pmu::Sources {
        &self.front_end.spec.pmu.sources
    }

    pub fn sampling(&self) -> &Sampling {
        &self.front_end.job.sampling
    }

    /// Otherwise measuring starts with the command.
    pub fn measures_from_boot(&self) -> bool {
        lock(&self.front_end.supervisor).measures_from_boot()
    }

    /// Boots the guest, and returns when it has ended. A failure is in the outcome.
    pub fn run(self, listener: &mut impl Listener) -> Result<Outcome> {
        let front_end = &self.front_end;
        let signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT])?;
        // A write past the limit on file sizes should fail, as it does on a full disk.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        self.notices
            .iter()
            .for_each(|notice| lock(&front_end.agent).say(notice));
        lock(&front_end.agent)
            .status_line
            .enable_steady_tick(Duration::from_millis(120));
        front_end.announce_modules(&mut lock(&front_end.catalog));

        let (host, service) = (self.host.clone(), front_end.clone());
        let engine = thread::Builder::new()
            .name("engine".into())
            .spawn(move || host.run(service))?;
        let watched = front_end.clone();
        thread::Builder::new()
            .name("signals".into())
            .spawn(move || watch_signals(signals, &watched))?;

        self.listen(listener, || {
            engine.is_finished() || front_end.abandoned.load(Relaxed)
        });
        if engine.is_finished()
            && let Err(error) = engine
                .join()
                .unwrap_or_else(|_| Err(anyhow!("the engine panicked")))
        {
            lock(&front_end.supervisor).fail(format!("{error:#}"));
        }
        Ok(self.conclude())
    }

    /// Passes events on until `engine_is_gone` and none is left.
    fn listen(&self, listener: &mut impl Listener, engine_is_gone: impl Fn() -> bool) {
        let supervisor = &self.front_end.supervisor;
        let status_line = self.front_end.status_line.clone();
        let (mut deaf, mut taken) = (false, 0);
        loop {
            let last_round = engine_is_gone();
            let Some(event) = self.events.next(if last_round {
                Duration::ZERO
            } else {
                LOOK_AROUND
            }) else {
                if last_round {
                    return;
                }
                continue;
            };
            if let Event::Progress(progress) = &event
                && !status_line.is_hidden()
            {
                taken += progress.tally.taken;
                match (taken, lock(supervisor).has_started()) {
                    (0, false) => {}
                    (0, true) => status_line.set_message("running"),
                    _ => status_line.set_message(format!("{taken} samples")),
                }
            }
            if !deaf && let Err(error) = listener.hear(event) {
                deaf = true;
                lock(supervisor).fail(format!("{error:#}"));
            }
            if listener.wants_stop() {
                lock(supervisor).stop_as_planned();
            }
        }
    }

    fn conclude(&self) -> Outcome {
        let front_end = &self.front_end;
        front_end.status_line.finish_and_clear();
        // An abandoned engine may be stuck in a read or a write of the command's streams.
        let abandoned = front_end.abandoned.load(Relaxed);
        let agent = if abandoned {
            front_end.agent.try_lock().ok()
        } else {
            Some(lock(&front_end.agent))
        };
        let workload = agent.and_then(|mut agent| agent.workload.take());
        let stdin_digest = workload
            .as_ref()
            .and_then(|workload| workload.stdin_digest());
        if let Some(Err(error)) = workload
            .filter(|_| !abandoned)
            .map(|workload| workload.finish())
        {
            lock(&front_end.supervisor).fail(error.to_string());
        }

        let ending = lock(&front_end.ending).take().unwrap_or(Ending::Stopped);
        let (status, report) = postmortem::explain(front_end, &ending, &self.debug_roots);
        let supervisor = lock(&front_end.supervisor);
        let crashed = status == FAILURE && report.is_some();
        let (duration_ns, interrupted) = (
            supervisor.duration_ns(),
            crashed || supervisor.was_signalled(),
        );
        let inputs_digest = front_end.disk_inputs.as_ref().map(|disks| {
            let files = front_end
                .files
                .as_ref()
                .and_then(|files| files.inputs_digest());
            Sha256::new_with_prefix(&front_end.boot.initramfs)
                .chain_update(&front_end.boot.command_line)
                .chain_update(front_end.job_digest)
                .chain_update(lock(disks).clone().finalize())
                .chain_update(files.unwrap_or_default())
                .chain_update(stdin_digest.unwrap_or_default())
                .finalize()
                .into()
        });
        Outcome {
            status,
            duration_ns,
            interrupted,
            inputs_digest,
            report,
        }
    }
}

/// Passes signals to the supervisor, and abandons an engine that is not there to take its orders.
fn watch_signals(mut signals: Signals, front_end: &Arc<FrontEnd>) {
    let mut last: Option<Instant> = None;
    for signal in &mut signals {
        if last
            .replace(Instant::now())
            .is_some_and(|last| last.elapsed() < SAME_SIGNAL)
        {
            continue;
        }
        if lock(&front_end.ending).is_some() {
            // Only a slow reader of the output, or the recording's last chunk, is left.
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        lock(&front_end.supervisor).signal(signal);
        let (front_end, polls) = (front_end.clone(), front_end.polls.load(Relaxed));
        thread::spawn(move || {
            if polls > 0 {
                thread::sleep(SILENCE_AFTER_SIGNAL);
            }
            front_end
                .abandoned
                .fetch_or(front_end.polls.load(Relaxed) == polls, Relaxed);
            // A deterministic guest's own clock would take many minutes to run out.
            if front_end.is_deterministic() && signal != SIGINT {
                thread::sleep(DETERMINISTIC_SHUTDOWN);
                lock(&front_end.supervisor).give_up_after(signal);
            }
        });
    }
}
