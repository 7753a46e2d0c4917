//! What vmprof does with the signals that it is sent.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::dispatch::Dispatcher;

/// `timeout` and shells signal both a process and its group. That is one request, not two.
const SAME_SIGNAL: Duration = Duration::from_millis(100);

/// How long after a signal an engine may stay silent.
const SILENCE_AFTER_SIGNAL: Duration = Duration::from_secs(10);

/// How much longer a deterministic guest then has to obey.
const DETERMINISTIC_SHUTDOWN: Duration = Duration::from_secs(20);

pub fn catch() -> io::Result<Signals> {
    // A write past the limit on file sizes should fail, as it does on a full disk.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT])
}

/// Passes signals to the supervisor, and abandons an engine that is not there to take its orders.
pub fn watch(mut signals: Signals, dispatcher: &Arc<Dispatcher>) {
    let mut last: Option<Instant> = None;
    for signal in &mut signals {
        if last
            .replace(Instant::now())
            .is_some_and(|last| last.elapsed() < SAME_SIGNAL)
        {
            continue;
        }
        if dispatcher.engine.ending.lock().is_some() {
            // Only a slow reader of the output, or the recording's last chunk, is left.
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        dispatcher.supervisor.lock().signal(signal);
        let (dispatcher, polls) = (dispatcher.clone(), dispatcher.engine.polls.load(Relaxed));
        thread::spawn(move || {
            if polls > 0 {
                thread::sleep(SILENCE_AFTER_SIGNAL);
            }
            dispatcher
                .engine
                .abandoned
                .fetch_or(dispatcher.engine.polls.load(Relaxed) == polls, Relaxed);
            // A deterministic guest's own clock would take many minutes to run out.
            if dispatcher.prepared.is_none() && signal != SIGINT {
                thread::sleep(DETERMINISTIC_SHUTDOWN);
                dispatcher.supervisor.lock().give_up_after(signal);
            }
        });
    }
}
