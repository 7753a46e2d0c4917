//! Decides, from the agent's news, signals and two clocks, when to measure and when to stop.
//!
//! Measuring follows the engine's clock. Patience follows real time, which on a clock of instructions
//! runs several times faster. In a deterministic run the engine's clock stands in for it.

use agent::protocol::{FromAgent, Mark, STOP_GRACE_NS, ToAgent};
use libc::{SIGINT, SIGKILL, SIGQUIT};
use protocol::Orders;
use tracing::info;

use crate::messages::printable;

const SECOND_NS: u64 = 1_000_000_000;
/// How long a boot may take: at most, and at least even with a shorter `--timeout`.
const BOOT_LIMIT_NS: u64 = 600 * SECOND_NS;
const BOOT_ALLOWANCE_NS: u64 = 60 * SECOND_NS;
/// By then the agent has killed the command, unless the guest hangs.
const STOP_LIMIT_NS: u64 = STOP_GRACE_NS + 2 * SECOND_NS;
/// How long a command has to obey SIGTERM or SIGHUP.
const SHUTDOWN_LIMIT_NS: u64 = 30 * SECOND_NS;

/// The user's timing options, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Schedule {
    pub has_agent: bool,
    pub from_boot: bool,
    pub paused: bool,
    pub delay_ns: u64,
    pub timeout_ns: Option<u64>,
    pub duration_ns: Option<u64>,
}

impl Schedule {
    /// Otherwise measuring starts with the command.
    pub fn measures_from_boot(&self) -> bool {
        self.from_boot || !self.has_agent
    }
}

/// Why the run ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Exited(u8),
    /// `--duration` has passed, or the user has quit the live view.
    Planned,
    TimedOut,
    NeverBooted,
    Signalled(i32),
    /// See [`Supervisor::take_failure`].
    Failed,
}

/// In the guest's own words.
#[derive(Debug, thiserror::Error)]
#[error("{}", printable(.0))]
struct AgentFailed(String);

pub struct Supervisor {
    schedule: Schedule,
    orders: Orders,
    for_agent: Vec<ToAgent>,
    verdict: Option<Verdict>,
    failure: Option<anyhow::Error>,
    now_ns: u64,
    real_ns: u64,
    started_ns: Option<u64>,
    started_real_ns: u64,
    ended_ns: Option<u64>,
    /// The signal that the command was last given, and when to stop waiting for it to obey.
    forwarded: Option<(i32, u64)>,
    /// The command is stopped only at the next tick, once any dump has been taken.
    stop_command: bool,
    /// These two, like the limit of `forwarded`, are in real time.
    kill_at_ns: Option<u64>,
    destroy_at_ns: Option<u64>,
}

impl Supervisor {
    pub fn new(schedule: Schedule) -> Self {
        let measure_from_ns = schedule.measures_from_boot().then_some(schedule.delay_ns);
        Self {
            schedule,
            orders: Orders {
                measure_from_ns,
                ..Orders::default()
            },
            for_agent: Vec::new(),
            verdict: None,
            failure: None,
            now_ns: 0,
            real_ns: 0,
            started_real_ns: 0,
            started_ns: (!schedule.has_agent).then_some(0),
            ended_ns: None,
            forwarded: None,
            stop_command: false,
            kill_at_ns: None,
            destroy_at_ns: None,
        }
    }

    pub fn orders(&mut self) -> Orders {
        self.orders.sequence += 1;
        Orders {
            has_input: !self.for_agent.is_empty(),
            ..self.orders
        }
    }

    pub fn set_agent_waits(&mut self, waits: bool) {
        self.orders.agent_waits = waits;
    }

    /// Forgets the boot, which may have been another machine's or have been skipped.
    pub fn job_is_taken(&mut self) {
        (self.orders.sequence, self.now_ns) = (0, 0);
        self.started_real_ns = self.real_ns;
        self.set_agent_waits(false);
    }

    pub fn set_real_time(&mut self, real_ns: u64) {
        self.real_ns = self.real_ns.max(real_ns);
    }

    /// A request that can be lost, should the agent not be reading.
    pub fn ask_agent(&mut self, message: ToAgent) {
        const MAX_WAITING: usize = 256;
        if self.for_agent.len() < MAX_WAITING {
            self.for_agent.push(message);
        }
    }

    pub fn take_messages(&mut self) -> Vec<ToAgent> {
        std::mem::take(&mut self.for_agent)
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    /// The first failure, which overrides any other verdict.
    pub fn take_failure(&mut self) -> Option<anyhow::Error> {
        self.failure.take()
    }

    /// For logs.
    pub fn phase(&self) -> &'static str {
        match (&self.verdict, self.started_ns) {
            (Some(_), _) => "ending",
            (None, Some(_)) => "running",
            (None, None) => "starting",
        }
    }

    pub fn has_started(&self) -> bool {
        self.started_ns.is_some()
    }

    pub fn was_signalled(&self) -> bool {
        self.forwarded.is_some() || matches!(self.verdict, Some(Verdict::Signalled(_)))
    }

    /// From the start of the command, or of the boot profile, to its end.
    pub fn duration_ns(&self) -> u64 {
        let end_ns = self.ended_ns.unwrap_or(self.now_ns);
        let start_ns = if self.schedule.from_boot {
            0
        } else {
            self.started_ns.unwrap_or(end_ns)
        };
        end_ns.saturating_sub(start_ns)
    }

    pub fn hear_agent(&mut self, message: &FromAgent) {
        match message {
            &FromAgent::Starting { time_ns, pid } => self.started(time_ns, pid),
            FromAgent::Mark(it) if it.mark == Mark::Pause => self.set_paused(true),
            FromAgent::Mark(it) if it.mark == Mark::Resume => self.set_paused(false),
            FromAgent::RegionsAhead => self.orders.counts_threads = true,
            &FromAgent::Exited { time_ns, status } => self.exited(time_ns, status),
            FromAgent::Failed { message } => self.fail(AgentFailed(message.clone()).into()),
            FromAgent::Done => self.destroy(),
            _ => {}
        }
    }

    fn started(&mut self, now_ns: u64, pid: u32) {
        if self.started_ns.is_none() {
            info!(pid, "the command has started");
            self.started_ns = Some(now_ns);
            self.started_real_ns = self.real_ns;
            self.orders.command_pid = pid;
            self.set_paused(self.schedule.paused);
        }
    }

    fn set_paused(&mut self, paused: bool) {
        let Some(started_ns) = self.started_ns.filter(|_| self.ended_ns.is_none()) else {
            return;
        };
        let origin_ns = if self.schedule.from_boot {
            0
        } else {
            started_ns
        };
        tracing::debug!(paused, "measuring");
        self.orders.measure_from_ns = (!paused).then_some(origin_ns + self.schedule.delay_ns);
    }

    fn exited(&mut self, now_ns: u64, status: u8) {
        self.now_ns = self.now_ns.max(now_ns);
        self.conclude(Verdict::Exited(status));
        // The guest is alive, and its last output and writes take as long as they take.
        self.destroy_at_ns =
            (self.verdict == Some(Verdict::TimedOut)).then_some(self.real_ns + SHUTDOWN_LIMIT_NS);
        self.kill_at_ns = None;
    }

    /// Ends the guest at once.
    fn destroy(&mut self) {
        if !std::mem::replace(&mut self.orders.stop, true) {
            info!("stopping the guest");
        }
    }

    pub fn fail(&mut self, error: anyhow::Error) {
        if self.verdict != Some(Verdict::Failed) {
            (self.verdict, self.failure) = (None, Some(error));
        }
        self.conclude(Verdict::Failed);
        self.destroy();
    }

    /// Ends the command as `--duration` would.
    pub fn stop_as_planned(&mut self) {
        if self.verdict.is_none() {
            self.wind_down(Verdict::Planned);
        }
    }

    pub fn signal(&mut self, signal: i32) {
        info!(signal, "received a signal");
        let verdict = Verdict::Signalled(signal);
        if signal == SIGQUIT {
            self.orders.dumps += 1;
        }
        if !self.schedule.has_agent || !self.has_started() || self.verdict.is_some() {
            self.give_up_after(signal);
        } else if signal == SIGQUIT || self.forwarded.is_some() {
            self.wind_down(verdict);
        } else {
            // Ctrl-C is the command's to ignore. A request to terminate is not, for long.
            let limit_ns = if signal == SIGINT {
                u64::MAX
            } else {
                self.real_ns + SHUTDOWN_LIMIT_NS
            };
            self.forwarded = Some((signal, limit_ns));
            self.for_agent.push(ToAgent::Signal(signal));
        }
    }

    /// By a signal other than Ctrl-C's, which is often just how a server's run is ended.
    pub fn was_told_to_quit(&self) -> bool {
        self.forwarded.is_some_and(|(signal, _)| signal != SIGINT)
            || matches!(self.verdict, Some(Verdict::Signalled(signal)) if signal != SIGINT)
    }

    pub fn give_up_after(&mut self, signal: i32) {
        self.conclude(Verdict::Signalled(signal));
        self.destroy();
    }

    pub fn tick(&mut self, now_ns: u64) {
        self.now_ns = self.now_ns.max(now_ns);
        if std::mem::take(&mut self.stop_command) {
            self.for_agent.push(ToAgent::Stop);
        }
        // The agent's own patience is on the guest's clock.
        if self
            .kill_at_ns
            .take_if(|at_ns| self.real_ns >= *at_ns)
            .is_some()
        {
            self.for_agent.push(ToAgent::Signal(SIGKILL));
        }
        if self
            .destroy_at_ns
            .is_some_and(|at_ns| self.real_ns >= at_ns)
        {
            self.destroy();
        }
        if let Some(verdict) = self.overdue().filter(|_| self.verdict.is_none()) {
            self.orders.dumps +=
                u32::from(matches!(verdict, Verdict::TimedOut | Verdict::NeverBooted));
            self.wind_down(verdict);
        }
    }

    fn overdue(&self) -> Option<Verdict> {
        let Schedule {
            timeout_ns,
            duration_ns,
            ..
        } = self.schedule;
        let Some(started_ns) = self.started_ns else {
            return match timeout_ns {
                Some(limit_ns) if self.real_ns >= limit_ns.max(BOOT_ALLOWANCE_NS) => {
                    Some(Verdict::TimedOut)
                }
                _ => (self.real_ns >= BOOT_LIMIT_NS).then_some(Verdict::NeverBooted),
            };
        };
        let overrun = |now_ns: u64, at_ns, verdict| Some((now_ns.checked_sub(at_ns)?, verdict));
        let timeout_at_ns = timeout_ns.map(|limit_ns| self.started_real_ns + limit_ns);
        let overruns = [
            (self.forwarded).and_then(|(signal, at_ns)| {
                overrun(self.real_ns, at_ns, Verdict::Signalled(signal))
            }),
            timeout_at_ns.and_then(|at_ns| overrun(self.real_ns, at_ns, Verdict::TimedOut)),
            duration_ns
                .and_then(|limit_ns| overrun(self.now_ns, started_ns + limit_ns, Verdict::Planned)),
        ];
        let longest = overruns
            .into_iter()
            .flatten()
            .max_by_key(|(by_ns, _)| *by_ns);
        longest.map(|(_, verdict)| verdict)
    }

    /// Stops the command, so that its output and writes are kept, and then the guest.
    fn wind_down(&mut self, verdict: Verdict) {
        self.conclude(verdict);
        if self.schedule.has_agent && self.has_started() {
            self.stop_command = true;
            self.kill_at_ns = Some(self.real_ns + STOP_GRACE_NS);
            self.destroy_at_ns = Some(self.real_ns + STOP_LIMIT_NS);
        } else {
            self.destroy();
        }
    }

    /// Ends the measurement. The first verdict stands.
    fn conclude(&mut self, verdict: Verdict) {
        if self.verdict.is_none() {
            info!(?verdict, "the run ends");
            self.verdict = Some(verdict);
        }
        self.ended_ns.get_or_insert(self.now_ns);
        self.orders.measure_from_ns = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_NS: u64 = 5 * SECOND_NS;

    impl Supervisor {
        /// Both clocks agree.
        fn pass_to(&mut self, now_ns: u64) {
            self.set_real_time(now_ns);
            self.tick(now_ns);
        }
    }

    fn running(schedule: Schedule) -> Supervisor {
        let mut supervisor = Supervisor::new(Schedule {
            has_agent: true,
            ..schedule
        });
        supervisor.pass_to(START_NS);
        supervisor.started(START_NS, 80);
        supervisor
    }

    #[test]
    fn measuring_follows_the_command_its_delay_and_its_pauses() {
        let mut supervisor = running(Schedule {
            paused: true,
            delay_ns: 7,
            ..Schedule::default()
        });
        assert_eq!(supervisor.orders().measure_from_ns, None);
        supervisor.set_paused(false);
        assert_eq!(supervisor.orders().measure_from_ns, Some(START_NS + 7));
        supervisor.exited(START_NS + 50, 3);
        supervisor.set_paused(false);
        assert_eq!(supervisor.orders().measure_from_ns, None);
        assert_eq!(supervisor.verdict(), Some(&Verdict::Exited(3)));
        assert_eq!(supervisor.duration_ns(), 50);
    }

    #[test]
    fn a_timeout_dumps_then_stops_the_command_then_destroys_a_hung_guest() {
        let mut supervisor = running(Schedule {
            timeout_ns: Some(100),
            ..Schedule::default()
        });
        supervisor.pass_to(START_NS + 99);
        assert_eq!(supervisor.verdict(), None);
        supervisor.pass_to(START_NS + 100);
        assert_eq!(
            (supervisor.orders().dumps, supervisor.take_messages()),
            (1, vec![])
        );
        supervisor.pass_to(START_NS + 101);
        assert_eq!(
            (supervisor.orders().stop, supervisor.take_messages()),
            (false, vec![ToAgent::Stop])
        );
        supervisor.pass_to(START_NS + 100 + STOP_LIMIT_NS);
        assert!(supervisor.orders().stop);
        assert_eq!(supervisor.verdict(), Some(&Verdict::TimedOut));
    }

    #[test]
    fn the_earlier_of_duration_and_timeout_decides() {
        let schedule = Schedule {
            duration_ns: Some(10),
            timeout_ns: Some(20),
            ..Schedule::default()
        };
        let mut supervisor = running(schedule);
        supervisor.pass_to(START_NS + 30);
        supervisor.exited(START_NS + 40, 143);
        assert_eq!(
            (supervisor.orders().dumps, supervisor.verdict()),
            (0, Some(&Verdict::Planned))
        );
    }

    #[test]
    fn a_timeout_and_its_grace_count_real_time_and_a_duration_does_not() {
        let mut supervisor = running(Schedule {
            duration_ns: Some(100),
            timeout_ns: Some(400),
            ..Schedule::default()
        });
        let mut at = |real_ns, now_ns| {
            supervisor.set_real_time(START_NS + real_ns);
            supervisor.tick(START_NS + now_ns);
            (supervisor.verdict().cloned(), supervisor.take_messages())
        };
        let timed_out = Some(Verdict::TimedOut);
        assert_eq!(at(399, 50), (None, vec![]));
        assert_eq!(at(400, 51), (timed_out.clone(), vec![]));
        assert_eq!(at(401, 52), (timed_out.clone(), vec![ToAgent::Stop]));
        let killed = (timed_out, vec![ToAgent::Signal(SIGKILL)]);
        assert_eq!(at(400 + STOP_GRACE_NS, 53), killed);
    }

    #[test]
    fn each_ctrl_c_insists_more() {
        let mut supervisor = running(Schedule::default());
        supervisor.signal(SIGINT);
        supervisor.pass_to(START_NS + BOOT_LIMIT_NS);
        assert_eq!(
            (supervisor.take_messages(), supervisor.verdict()),
            (vec![ToAgent::Signal(SIGINT)], None)
        );
        supervisor.signal(SIGINT);
        supervisor.pass_to(START_NS + BOOT_LIMIT_NS + 1);
        assert_eq!(
            (supervisor.take_messages(), supervisor.orders().stop),
            (vec![ToAgent::Stop], false)
        );
        supervisor.signal(SIGINT);
        assert!(supervisor.orders().stop);
    }

    #[test]
    fn a_guest_that_never_boots_is_dumped_and_destroyed() {
        let mut supervisor = Supervisor::new(Schedule {
            has_agent: true,
            ..Schedule::default()
        });
        supervisor.pass_to(BOOT_LIMIT_NS);
        assert!(matches!(
            supervisor.orders(),
            Orders {
                dumps: 1,
                stop: true,
                ..
            }
        ));
        assert_eq!(supervisor.verdict(), Some(&Verdict::NeverBooted));
    }
}
