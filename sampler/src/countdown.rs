//! What to put in the word that a detour counts down, and what its value then means.

use pmu::{Period, Scatter};

/// A word that is this high never runs out.
pub const NEVER: i64 = i64::MAX / 2;

/// One event on one vCPU. The guest exits when it takes the word below zero.
pub struct Countdown {
    asked: Option<Period>,
    /// The length of the period in which the next sample lies.
    period: u64,
    scatter: Scatter,
    /// All that has been put in the word, so that it is the count more than the word.
    given: i64,
    /// Events, and the time in which they came, with the older ones fading.
    recent: (f64, f64),
    last_sample: Option<(u64, i64)>,
}

impl Countdown {
    /// With no period it only counts.
    pub fn new(asked: Option<Period>, seed: u64) -> Self {
        Self {
            asked,
            period: match asked {
                Some(Period::Events(events)) => events.clamp(1, NEVER.cast_unsigned() / 2),
                _ => 1,
            },
            scatter: Scatter::new(seed),
            given: 0,
            recent: (0.0, 0.0),
            last_sample: None,
        }
    }

    /// Gives the word with which counting starts.
    pub fn start(&mut self) -> i64 {
        self.scatter.restart();
        self.last_sample = None;
        let word = self.asked.map_or(NEVER, |_| self.gap() - 1);
        self.given = self.given.wrapping_add(word);
        word
    }

    /// Counting has ended at `word`.
    pub fn stop(&mut self, word: i64) {
        self.given = self.given.wrapping_sub(word);
    }

    /// All events so far. The word is 0 if counting has stopped.
    pub fn count(&self, word: i64) -> u64 {
        self.given.wrapping_sub(word).try_into().unwrap_or(0)
    }

    /// The weight of the sample that is due, if one is, and the word to go on with.
    pub fn overflow(&mut self, word: i64, now_ns: u64) -> Option<(u64, i64)> {
        let (asked, weight) = (self.asked.filter(|_| word < 0)?, self.period);
        if let Period::Hertz(hertz) = asked {
            self.adapt(hertz, now_ns, self.given.wrapping_sub(word));
        }
        let gap = self.gap();
        self.given = self.given.wrapping_add(gap);
        Some((weight, word + gap))
    }

    fn gap(&mut self) -> i64 {
        self.scatter.gap(self.period).cast_signed()
    }

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it saturates"
    )]
    fn adapt(&mut self, hertz: u64, now_ns: u64, count: i64) {
        const FADING: f64 = 0.75;
        const LONGEST: u64 = 1 << 32;
        if let Some((then_ns, before)) = self.last_sample.replace((now_ns, count)) {
            let (events, ns) = &mut self.recent;
            *events = *events * FADING + count.wrapping_sub(before) as f64;
            *ns = *ns * FADING + now_ns.saturating_sub(then_ns) as f64;
            let wanted = (*events * 1e9 / *ns / hertz as f64) as u64;
            // One burst must not hide what follows it.
            self.period = wanted.clamp(1, LONGEST.min(2 * self.period));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sampled event's number and weight, at one event in each microsecond.
    fn run(period: Period, events: u64) -> Vec<(u64, u64)> {
        let mut countdown = Countdown::new(Some(period), 1);
        let (mut word, mut samples) = (countdown.start(), Vec::new());
        for event in 0..events {
            word -= 1;
            if let Some((weight, next)) = countdown.overflow(word, event * 1000) {
                samples.push((event, weight));
                word = next;
            }
        }
        assert_eq!(countdown.count(word), events);
        samples
    }

    #[test]
    fn each_period_has_one_sample_and_no_place_in_it_is_favoured() {
        assert!((run(Period::Events(1), 50).into_iter()).eq((0..50).map(|event| (event, 1))));
        let samples = run(Period::Events(4), 40_000);
        assert!(
            samples
                .iter()
                .map(|it| (it.0 / 4, it.1))
                .eq((0..10_000).map(|it| (it, 4)))
        );
        let first = samples.iter().filter(|it| it.0 % 4 == 0).count();
        assert!(first.abs_diff(2500) < 150, "{first}");
    }

    #[test]
    fn a_frequency_is_reached_and_the_weights_still_add_up() {
        let samples = run(Period::Hertz(1000), 1_000_000);
        assert!(samples.len().abs_diff(1000) < 30, "{}", samples.len());
        assert!(
            samples
                .iter()
                .map(|it| it.1)
                .sum::<u64>()
                .abs_diff(1_000_000)
                <= 1000
        );
    }

    #[test]
    fn a_pause_counts_nothing() {
        let mut countdown = Countdown::new(None, 1);
        let word = countdown.start();
        assert_eq!(countdown.overflow(-1, 0), None);
        countdown.stop(word - 7);
        assert_eq!(countdown.count(0), 7);
        let word = countdown.start();
        assert_eq!(countdown.count(word - 3), 10);
    }
}
