//! What vmprof does with the signals that it is sent.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::dispatch::Dispatcher;

/// `timeout` and shells signal both a process and its group. That is one request, not two.
const SAME_SIGNAL: Duration = Duration::from_millis(100);

/// How long after a signal an engine may stay silent.
const SILENCE_AFTER_SIGNAL: Duration = Duration::from_secs(10);

/// How much longer a deterministic guest then has to obey.
const DETERMINISTIC_SHUTDOWN: Duration = Duration::from_secs(20);

/// An ignored SIGHUP stays so, which is what `nohup` asks for. A shell also ignores SIGINT and SIGQUIT
/// in a background job, but there they come only from a script that means them.
pub fn catch() -> io::Result<Signals> {
    let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    Signals::new([SIGINT, SIGTERM, SIGQUIT].into_iter().chain(hangup))
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: nix cannot ask without also setting. All zeroes are a valid `sigaction`, and with no
    // new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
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
