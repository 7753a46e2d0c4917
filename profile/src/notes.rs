//! The sentences that a view prints so that its figures are not misread.

use crate::format::facts::{Accounting, Clock, Host};
use crate::live::Tally;
use crate::text::percent;

impl Accounting {
    /// Goes on from "the run", if that missed more than a tenth of its ticks.
    fn describe_missed_ticks(&self, host: Host, clock: Clock) -> Option<String> {
        let (taken, missed) = (u128::from(self.taken), u128::from(self.missed_ticks));
        let fix = match (host, clock) {
            (Host::Emulated, Clock::Wall) => "lower -F, or use --clock instructions",
            _ => "lower -F",
        };
        (missed * 10 > taken + missed).then(|| {
            format!(
                "missed {:.1}% of its ticks, so shares may be skewed and totals are too low; {fix}",
                self.missed_percent()
            )
        })
    }

    pub(crate) fn missed_percent(&self) -> f64 {
        percent(
            self.missed_ticks,
            self.taken.saturating_add(self.missed_ticks),
        )
    }
}

impl Tally {
    /// What to say of a run that missed more than a tenth of its ticks. The advice depends on
    /// the run's `host` and `clock`.
    pub fn missed_ticks_warning(&self, host: Host, clock: Clock) -> Option<String> {
        let missed = self.accounting.describe_missed_ticks(host, clock)?;
        Some(format!("the run {missed}"))
    }
}
