//! Where a vCPU's time goes, and why it exits, for `vmprof stat`.

use std::time::Duration;

use protocol::Reading;
use vmm::{ExitReason, MonotonicTime};

/// One call of `KVM_RUN`.
#[derive(Clone, Copy)]
pub struct Run {
    pub cpu_ns: u64,
    /// Whether the guest ran at all. Kicking a halted vCPU takes CPU time too, but that is vmprof's.
    pub entered: bool,
}

pub struct Accounts {
    pub reading: Reading,
    /// When the vCPU last entered or exited, while measuring.
    since: Option<MonotonicTime>,
    /// Time off the CPU, which the idle and stolen times share.
    waited_ns: u64,
    halted_ns: u64,
    interval: Option<Duration>,
    pub interval_end: Option<MonotonicTime>,
}

impl Accounts {
    pub fn new(interval_ns: Option<u64>) -> Self {
        Self {
            reading: Reading::default(),
            since: None,
            waited_ns: 0,
            halted_ns: 0,
            interval: interval_ns.map(Duration::from_nanos),
            interval_end: None,
        }
    }

    pub fn waited_for_cpu(&mut self, ns: u64) {
        if let Some(exited) = &mut self.since {
            *exited = *exited + Duration::from_nanos(ns);
            self.waited_ns += ns;
            self.reading.stolen_ns += ns;
        }
    }

    /// Returns how many intervals have ended.
    pub fn entering(&mut self, now: MonotonicTime, measuring: bool) -> usize {
        if let Some(exited) = std::mem::replace(&mut self.since, measuring.then_some(now)) {
            self.reading.paused_ns += now.nanos_since(exited);
        }
        let Some(interval) = self.interval.filter(|_| measuring) else {
            return 0;
        };
        let end = self.interval_end.get_or_insert(now + interval);
        let mut ended = 0;
        while *end <= now {
            *end = *end + interval;
            ended += 1;
        }
        ended
    }

    /// `halted_ns` is `None` where KVM does not say, and then all that is not running is idle.
    pub fn exited(
        &mut self,
        now: MonotonicTime,
        reason: ExitReason,
        run: Run,
        halted_ns: Option<u64>,
    ) {
        let Some(entered) = &mut self.since else {
            return;
        };
        let inside_ns = now.nanos_since(std::mem::replace(entered, now));
        // The clocks are read moments apart, so each part is held to what the ones before it leave.
        let cpu_ns = run.cpu_ns.min(inside_ns);
        self.waited_ns += inside_ns - cpu_ns;
        self.halted_ns += halted_ns.unwrap_or(inside_ns);
        let reading = &mut self.reading;
        *if run.entered {
            &mut reading.run_ns
        } else {
            &mut reading.paused_ns
        } += cpu_ns;
        reading.stolen_ns = reading
            .stolen_ns
            .max(self.waited_ns.saturating_sub(self.halted_ns));
        reading.idle_ns = self.waited_ns - reading.stolen_ns;

        let exits = &mut reading.exits;
        *match reason {
            ExitReason::Kick => &mut exits.kick,
            ExitReason::Port => &mut exits.port,
            ExitReason::Mmio => &mut exits.mmio,
            ExitReason::MsrRead => &mut exits.msr_read,
            ExitReason::MsrWrite => &mut exits.msr_write,
        } += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn measured_time_is_shared_out_whole_and_cut_into_intervals() {
        let origin = MonotonicTime::now();
        let at = |ns| origin + Duration::from_nanos(ns);
        let run = |cpu_ns, entered| Run { cpu_ns, entered };
        let mut accounts = Accounts::new(Some(100));
        assert_eq!(accounts.entering(at(0), false), 0);
        accounts.exited(at(50), ExitReason::Port, run(50, true), Some(0));
        assert_eq!(accounts.entering(at(60), true), 0);
        accounts.exited(at(260), ExitReason::Mmio, run(120, true), Some(50));
        assert_eq!(accounts.entering(at(270), true), 2);
        accounts.exited(at(280), ExitReason::Kick, run(11, false), Some(2));
        assert_eq!(accounts.entering(at(400), false), 0);

        let Reading {
            run_ns,
            idle_ns,
            paused_ns,
            stolen_ns,
            exits,
            ..
        } = accounts.reading;
        assert_eq!([run_ns, idle_ns, paused_ns, stolen_ns], [120, 50, 140, 30]);
        assert_eq!([exits.port, exits.mmio, exits.kick], [0, 1, 1]);
    }
}
