//! Starts a run's threads, and passes its events to a listener until it ends.

use std::io::Write;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use images::Kernel;
use profile::Simulation;
use protocol::Service;
use tracing::level_filters::LevelFilter;

use super::dispatch::Dispatcher;
use super::postmortem::{self, Conclusion};
use super::signals;
use crate::backend::{Bootable, Launch};
use crate::collect::{Event, EventReceiver, Listener, RunFacts, WriteError, Writer};

const LOOK_AROUND: Duration = Duration::from_millis(10);
const STATE_LOG_INTERVAL: Duration = Duration::from_secs(3);

/// A guest whose options have all been checked, and that is ready to boot.
pub struct Session {
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) launch: Launch,
    pub(super) events: EventReceiver,
    /// Said when the guest starts, so that a refusal until then is the only line.
    pub(super) notices: Vec<String>,
    pub(super) facts: RunFacts,
}

impl Session {
    pub fn kernel(&self) -> &Kernel {
        &self.dispatcher.services.kernel
    }

    /// What counts the simulated ones among the measurement's events.
    pub fn simulation(&self) -> Option<&Simulation> {
        self.facts.simulation.as_ref()
    }

    /// A listener that records this run. `name` is what to call `out` in an error.
    pub fn writer<W: Write>(&self, out: W, name: String) -> Result<Writer<W>, WriteError> {
        let debug_roots = self.dispatcher.collector.debug_roots.clone();
        Writer::new(out, name, &self.facts, debug_roots)
    }

    /// Boots the guest, and returns when it has ended. A failure is in the conclusion.
    pub fn run(self, listener: &mut impl Listener) -> Result<Conclusion> {
        let (dispatcher, launch) = (&self.dispatcher, self.launch);
        let signals = signals::catch()?;
        let signal_handle = signals.handle();
        dispatcher.status_line.reset_elapsed();
        (self.notices.iter()).for_each(|notice| dispatcher.services.say(notice));
        (dispatcher.status_line).enable_steady_tick(Duration::from_millis(120));

        let backend = spawn("backend", dispatcher, move |dispatcher| {
            let guest = Bootable {
                spec: &dispatcher.spec,
                kernel: &dispatcher.services.kernel,
                initramfs: &dispatcher.services.boot.initramfs,
                bell: dispatcher.services.network_bell(),
            };
            launch(guest, &**dispatcher)
        })?;
        spawn("signals", dispatcher, |it| signals::watch(signals, it))?;
        if LevelFilter::current() >= LevelFilter::INFO {
            spawn("state-log", dispatcher, |dispatcher| {
                loop {
                    thread::sleep(STATE_LOG_INTERVAL);
                    dispatcher.log_state();
                }
            })?;
        }

        listen(dispatcher, &self.events, listener, || {
            backend.is_finished() || dispatcher.is_abandoned()
        });
        if backend.is_finished()
            && let Err(error) = (backend.join()).unwrap_or_else(|_| Err(anyhow!("vmprof panicked")))
        {
            dispatcher.supervisor.lock().fail(error);
        }
        dispatcher.log_state();
        Ok(postmortem::conclude(dispatcher, signal_handle))
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    dispatcher: &Arc<Dispatcher>,
    work: impl FnOnce(&Arc<Dispatcher>) -> T + Send + 'static,
) -> std::io::Result<thread::JoinHandle<T>> {
    let (builder, dispatcher) = (thread::Builder::new().name(name.into()), dispatcher.clone());
    builder.spawn(move || work(&dispatcher))
}

/// Passes events on until `engine_is_gone` and none is left.
fn listen(
    dispatcher: &Dispatcher,
    events: &EventReceiver,
    listener: &mut impl Listener,
    engine_is_gone: impl Fn() -> bool,
) {
    let Dispatcher {
        supervisor,
        status_line,
        ..
    } = dispatcher;
    let (mut deaf, mut taken) = (false, 0);
    loop {
        let last_round = engine_is_gone();
        let patience = if last_round {
            Duration::ZERO
        } else {
            LOOK_AROUND
        };
        let Some(event) = events.next(patience) else {
            if last_round {
                return;
            }
            continue;
        };
        if let Event::Progress(progress) = &event
            && !status_line.is_hidden()
        {
            taken += progress.tally.taken;
            let has_started = supervisor.lock().has_started();
            match (taken, has_started) {
                (0, false) => {}
                (0, true) => status_line.set_message("running"),
                _ => status_line.set_message(format!("{taken} samples")),
            }
        }
        if !deaf && let Err(error) = listener.hear(event) {
            deaf = true;
            supervisor.lock().fail(error);
        }
        if listener.wants_stop() {
            supervisor.lock().stop_as_planned();
        }
    }
}
