//! Keeps track of the engine's calls, for logs that say why a run is slow or stuck.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{info, trace};

/// A call that takes this long is worth a line of its own.
const SLOW: Duration = Duration::from_millis(100);
/// The engine polls many times as often.
const SILENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Activity(Mutex<Calls>);

#[derive(Default)]
struct Calls {
    unanswered: Vec<(&'static str, Instant)>,
    last_answer: Option<Instant>,
    /// By name: how many, and how long their answers took.
    totals: BTreeMap<&'static str, (u64, Duration)>,
}

impl Activity {
    pub fn time<T>(&self, call: &'static str, answer: impl FnOnce() -> T) -> T {
        let begun = Instant::now();
        self.0.lock().unanswered.push((call, begun));
        let result = answer();
        let took = begun.elapsed();

        let mut calls = self.0.lock();
        calls.unanswered.retain(|&other| other != (call, begun));
        calls.last_answer = Some(begun + took);
        let (count, time) = calls.totals.entry(call).or_default();
        (*count, *time) = (*count + 1, *time + took);
        drop(calls);
        if took >= SLOW {
            info!("the engine waited {took:.1?} for the answer to {call}");
        } else {
            trace!("answered {call} in {took:.1?}");
        }
        result
    }

    /// What the engine is held up by, if it is.
    pub fn holdups(&self, now: Instant) -> Vec<String> {
        let calls = self.0.lock();
        let waits = calls
            .unanswered
            .iter()
            .map(|&(call, begun)| (call, now - begun));
        let mut lines: Vec<_> = waits
            .filter(|&(_, wait)| wait >= SLOW)
            .map(|(call, wait)| {
                format!("the engine has been waiting {wait:.1?} for the answer to {call}")
            })
            .collect();
        let silence = calls.last_answer.map(|last| now - last);
        if let Some(silence) = silence.filter(|&it| it >= SILENCE && calls.unanswered.is_empty()) {
            lines.push(format!("the engine has made no call for {silence:.1?}"));
        }
        lines
    }

    /// The kinds of call that have taken longest so far.
    pub fn summary(&self) -> String {
        let mut totals: Vec<_> = self.0.lock().totals.clone().into_iter().collect();
        if totals.is_empty() {
            return "none yet".into();
        }
        totals.sort_by_key(|&(_, (_, time))| std::cmp::Reverse(time));
        let parts = (totals.iter().take(4))
            .map(|(call, (count, time))| format!("{count} {call} in {time:.1?}"));
        parts.collect::<Vec<_>>().join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_hangs_is_named_and_so_is_an_engine_that_makes_none() {
        let (activity, later) = (Activity::default(), Instant::now() + 100 * SILENCE);
        assert!(activity.holdups(later).is_empty());
        let during = activity.time("Fuse", || activity.holdups(later));
        assert!(matches!(&during[..], [line] if line.ends_with("for the answer to Fuse")));
        let after = activity.holdups(later);
        assert!(matches!(&after[..], [line] if line.contains("has made no call")));
        assert!(activity.summary().starts_with("1 Fuse in "));
    }
}
