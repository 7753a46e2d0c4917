//! Decides, from the agent's news, signals and the engine's clock, when to measure and when to stop.

use agent::protocol::{STOP_GRACE_NS, ToAgent};
use engine::protocol::Orders;
use libc::{SIGINT, SIGQUIT};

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

/// Why the run ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Exited(u8),
    /// `--duration` has passed, or the user has quit the live view.
    Planned,
    TimedOut,
    NeverBooted,
    Signalled(i32),
    Failed(String),
}

pub struct Supervisor {
    schedule: Schedule,
    orders: Orders,
    for_agent: Vec<ToAgent>,
    verdict: Option<Verdict>,
    now_ns: u64,
    started_ns: Option<u64>,
    ended_ns: Option<u64>,
    /// The signal that the command was last given, and when to stop waiting for it to obey.
    forwarded: Option<(i32, u64)>,
    /// The command is stopped only at the next tick, once any dump has been taken.
    stop_command: bool,
    destroy_at_ns: Option<u64>,
}

impl Supervisor {
    pub fn new(schedule: Schedule) -> Self {
        let measure_from_ns =
            (schedule.from_boot || !schedule.has_agent).then_some(schedule.delay_ns);
        Self {
            schedule,
            orders: Orders {
                measure_from_ns,
                ..Orders::default()
            },
            for_agent: Vec::new(),
            verdict: None,
            now_ns: 0,
            started_ns: (!schedule.has_agent).then_some(0),
            ended_ns: None,
            forwarded: None,
            stop_command: false,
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

    pub fn take_messages(&mut self) -> Vec<ToAgent> {
        std::mem::take(&mut self.for_agent)
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    pub fn measures_from_boot(&self) -> bool {
        self.schedule.from_boot || !self.schedule.has_agent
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

    pub fn started(&mut self, now_ns: u64, pid: u32) {
        if self.started_ns.is_none() {
            self.started_ns = Some(now_ns);
            self.orders.command_pid = pid;
            self.set_paused(self.schedule.paused);
        }
    }

    pub fn set_paused(&mut self, paused: bool) {
        let Some(started_ns) = self.started_ns.filter(|_| self.ended_ns.is_none()) else {
            return;
        };
        let origin_ns = if self.schedule.from_boot {
            0
        } else {
            started_ns
        };
        self.orders.measure_from_ns = (!paused).then_some(origin_ns + self.schedule.delay_ns);
    }

    pub fn exited(&mut self, now_ns: u64, status: u8) {
        self.now_ns = self.now_ns.max(now_ns);
        self.conclude(Verdict::Exited(status));
        // The guest is alive, and its last output and writes take as long as they take.
        self.destroy_at_ns =
            (self.verdict == Some(Verdict::TimedOut)).then_some(now_ns + SHUTDOWN_LIMIT_NS);
    }

    /// Ends the guest at once.
    pub fn destroy(&mut self) {
        self.orders.stop = true;
    }

    pub fn fail(&mut self, message: String) {
        if !matches!(self.verdict, Some(Verdict::Failed(_))) {
            self.verdict = None;
        }
        self.conclude(Verdict::Failed(message));
        self.destroy();
    }

    /// Ends the command as `--duration` would.
    pub fn stop_as_planned(&mut self) {
        if self.verdict.is_none() {
            self.wind_down(Verdict::Planned);
        }
    }

    pub fn signal(&mut self, signal: i32) {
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
                self.now_ns + SHUTDOWN_LIMIT_NS
            };
            self.forwarded = Some((signal, limit_ns));
            self.for_agent.push(ToAgent::Signal(signal));
        }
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
        if self.destroy_at_ns.is_some_and(|at_ns| now_ns >= at_ns) {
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
                Some(limit_ns) if self.now_ns >= limit_ns.max(BOOT_ALLOWANCE_NS) => {
                    Some(Verdict::TimedOut)
                }
                _ => (self.now_ns >= BOOT_LIMIT_NS).then_some(Verdict::NeverBooted),
            };
        };
        let deadlines = [
            duration_ns.map(|limit_ns| (started_ns + limit_ns, Verdict::Planned)),
            timeout_ns.map(|limit_ns| (started_ns + limit_ns, Verdict::TimedOut)),
            self.forwarded
                .map(|(signal, limit_ns)| (limit_ns, Verdict::Signalled(signal))),
        ];
        let (at_ns, verdict) = deadlines
            .into_iter()
            .flatten()
            .min_by_key(|(at_ns, _)| *at_ns)?;
        (self.now_ns >= at_ns).then_some(verdict)
    }

    /// Stops the command, so that its output and writes are kept, and then the guest.
    fn wind_down(&mut self, verdict: Verdict) {
        self.conclude(verdict);
        if self.schedule.has_agent && self.has_started() {
            self.stop_command = true;
            self.destroy_at_ns = Some(self.now_ns + STOP_LIMIT_NS);
        } else {
            self.destroy();
        }
    }

    /// Ends the measurement. The first verdict stands.
    fn conclude(&mut self, verdict: Verdict) {
        self.verdict.get_or_insert(verdict);
        self.ended_ns.get_or_insert(self.now_ns);
        self.orders.measure_from_ns = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_NS: u64 = 5 * SECOND_NS;

    fn running(schedule: Schedule) -> Supervisor {
        let mut supervisor = Supervisor::new(Schedule {
            has_agent: true,
            ..schedule
        });
        supervisor.tick(START_NS);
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
        supervisor.tick(START_NS + 99);
        assert_eq!(supervisor.verdict(), None);
        supervisor.tick(START_NS + 100);
        assert_eq!(
            (supervisor.orders().dumps, supervisor.take_messages()),
            (1, vec![])
        );
        supervisor.tick(START_NS + 101);
        assert_eq!(
            (supervisor.orders().stop, supervisor.take_messages()),
            (false, vec![ToAgent::Stop])
        );
        supervisor.tick(START_NS + 100 + STOP_LIMIT_NS);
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
        supervisor.tick(START_NS + 30);
        supervisor.exited(START_NS + 40, 143);
        assert_eq!(
            (supervisor.orders().dumps, supervisor.verdict()),
            (0, Some(&Verdict::Planned))
        );
    }

    #[test]
    fn each_ctrl_c_insists_more() {
        let mut supervisor = running(Schedule::default());
        supervisor.signal(SIGINT);
        supervisor.tick(START_NS + BOOT_LIMIT_NS);
        assert_eq!(
            (supervisor.take_messages(), supervisor.verdict()),
            (vec![ToAgent::Signal(SIGINT)], None)
        );
        supervisor.signal(SIGINT);
        supervisor.tick(START_NS + BOOT_LIMIT_NS + 1);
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
        supervisor.tick(BOOT_LIMIT_NS);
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
