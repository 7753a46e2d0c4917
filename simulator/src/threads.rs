//! Credits the guest's work to its threads, and leaves out interrupts and the making of marks.

use std::collections::HashMap;

use crate::event::Tallies;
use crate::{Mode, Timesheet};

/// The guest chooses the threads. Past so many, all that is known of them is forgotten.
const MAX_THREADS: usize = 1 << 16;

/// What the guest asks of the simulator, by a system call that otherwise just fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Leave this thread's work out until the matching [`Self::Release`].
    Hold,
    Release,
    /// Leave out the whole of the system call from which this thread has just taken the vCPU.
    ExcuseDisplaced,
    /// Leave out this thread's whole life.
    Disown,
}

impl Request {
    /// It is `ioctl` on a descriptor that no process has.
    pub fn of_system_call(number: u64, argument: impl FnOnce() -> Option<u64>) -> Option<Self> {
        const IOCTL: u64 = 16;
        Some(match (number == IOCTL).then(argument)?? & 0xffff_ffff {
            0x766d_7001 => Self::Hold,
            0x766d_7002 => Self::Release,
            0x766d_7003 => Self::ExcuseDisplaced,
            0x766d_7004 => Self::Disown,
            _ => return None,
        })
    }
}

/// Where an interrupt came, or where a return leads. Interrupts and exceptions nest, and only some
/// are seen to start, so this is what pairs a return with its interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    User,
    /// `frame` is the address of what the CPU pushes on the way in, and pops on the way out.
    Kernel {
        frame: u64,
    },
}

/// A point at which the work that follows may be another's, or no one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    SystemCall(Option<Request>),
    Interrupt(Place),
    Return(Place),
    Switch { to: u64 },
    Birth,
}

/// For how long a thread's work in the kernel is left out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Excuse {
    UntilUserMode,
    /// Or until it leaves the vCPU, since it may be a thread that has no user mode.
    ForThisTurn,
}

#[derive(Default)]
struct Thread {
    holds: u32,
    /// By the outermost interrupt that it is in.
    interrupted: Option<Place>,
    excuse: Option<Excuse>,
    /// All that it has been credited, and the part of that in its present system call.
    in_life: Tallies,
    in_call: Option<Tallies>,
    row: usize,
}

/// What is known of one vCPU.
#[derive(Default)]
pub(crate) struct Seat {
    /// 0 if unknown.
    pub thread: u64,
    displaced: u64,
    /// The vCPU's counts at the last step.
    pub settled: Tallies,
}

#[derive(Default)]
pub(crate) struct Threads(HashMap<u64, Thread>);

impl Threads {
    /// Credits the work up to the counts `now`, and returns whether the thread is held.
    pub fn settle(&mut self, seat: &mut Seat, now: &Tallies, sheet: &Timesheet) -> bool {
        let mut work = *now;
        combine(&mut work, &seat.settled, u64::wrapping_sub);
        seat.settled = *now;
        let thread = self.get(seat.thread);
        if thread.holds > 0 || seat.thread == 0 {
            return thread.holds > 0;
        }
        if thread.interrupted.is_some() || thread.excuse.is_some() {
            work[Mode::Kernel as usize].fill(0);
        }
        for sum in thread.in_call.iter_mut().chain([&mut thread.in_life]) {
            combine(sum, &work, u64::wrapping_add);
        }
        thread.row = sheet.add(seat.thread, thread.row, &work);
        false
    }

    /// Comes right after [`Self::settle`].
    pub fn follow(&mut self, step: Step, seat: &mut Seat, sheet: &Timesheet) {
        let thread = self.get(seat.thread);
        match step {
            Step::SystemCall(request) => {
                (thread.interrupted, thread.excuse) = (None, None);
                thread.in_call = Some(Tallies::default());
                request
                    .into_iter()
                    .for_each(|it| self.obey(it, seat, sheet));
            }
            Step::Interrupt(place) => thread.interrupted = thread.interrupted.or(Some(place)),
            Step::Return(Place::User) => (thread.interrupted, thread.excuse) = (None, None),
            Step::Return(place) => {
                thread.interrupted = thread.interrupted.filter(|&it| it != place)
            }
            Step::Switch { to } => {
                thread.excuse = thread.excuse.filter(|&it| it != Excuse::ForThisTurn);
                seat.displaced = std::mem::replace(&mut seat.thread, to);
            }
            Step::Birth => {
                *thread = Thread {
                    row: thread.row,
                    ..Thread::default()
                }
            }
        }
    }

    fn obey(&mut self, request: Request, seat: &Seat, sheet: &Timesheet) {
        let (id, excuse) = match request {
            Request::ExcuseDisplaced => (seat.displaced, Excuse::ForThisTurn),
            _ => (seat.thread, Excuse::UntilUserMode),
        };
        let thread = self.get(id);
        thread.excuse.get_or_insert(excuse);
        let refund = match request {
            Request::Hold => return thread.holds = thread.holds.saturating_add(1),
            Request::Release => return thread.holds = thread.holds.saturating_sub(1),
            Request::ExcuseDisplaced => {
                let mut in_call = thread.in_call.take().unwrap_or_default();
                in_call[Mode::User as usize].fill(0);
                in_call
            }
            Request::Disown => {
                thread.holds = u32::MAX;
                thread.in_life
            }
        };
        combine(&mut thread.in_life, &refund, u64::wrapping_sub);
        thread.row = sheet.add(id, thread.row, &refund.map(|it| it.map(u64::wrapping_neg)));
    }

    fn get(&mut self, id: u64) -> &mut Thread {
        if self.0.len() > MAX_THREADS {
            self.0.clear();
        }
        // One that is older than the timesheet may be in the call that made the first mark.
        self.0.entry(id).or_insert_with(|| Thread {
            excuse: Some(Excuse::ForThisTurn),
            ..Thread::default()
        })
    }
}

fn combine(into: &mut Tallies, other: &Tallies, operation: fn(u64, u64) -> u64) {
    for (count, &other) in into.as_flattened_mut().iter_mut().zip(other.as_flattened()) {
        *count = operation(*count, other);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timesheet::ROWS;
    use crate::{Event, Modes};

    const CALL: Step = Step::SystemCall(None);
    const RETURN: Step = Step::Return(Place::User);
    const OUTER: Place = Place::Kernel { frame: 0x2000 };
    const INNER: Place = Place::Kernel { frame: 0x1000 };

    fn asks(request: Request) -> Step {
        Step::SystemCall(Some(request))
    }

    /// Thread 1 starts. Each step comes after so many instructions in user mode and in the kernel.
    fn credited(trace: &[(u64, u64, Step)]) -> HashMap<u64, i64> {
        let (mut threads, sheet) = (Threads::default(), Box::<Timesheet>::default());
        let (mut seat, mut now) = (Seat::default(), Tallies::default());
        let start = [(0, 0, Step::Switch { to: 1 }), (0, 0, Step::Birth)];
        for &(user, kernel, step) in start.iter().chain(trace) {
            now[Mode::User as usize][0] += user;
            now[Mode::Kernel as usize][0] += kernel;
            threads.settle(&mut seat, &now, &sheet);
            threads.follow(step, &mut seat, &sheet);
        }
        let (user, kernel) = (true, true);
        let mut counts = HashMap::new();
        for (thread, entry) in sheet.read() {
            let count = entry.count(Event::Instructions, Modes { user, kernel });
            *counts.entry(thread).or_default() += count;
        }
        counts
    }

    #[test]
    fn an_interrupt_is_left_out_even_where_it_preempts() {
        let counts = credited(&[
            (1, 0, Step::Interrupt(Place::User)),
            (0, 10, Step::Switch { to: 2 }),
            (0, 0, Step::Birth),
            (20, 200, Step::Switch { to: 1 }),
            (0, 100, RETURN),
            (2, 0, CALL),
            (0, 4, RETURN),
        ]);
        assert_eq!([counts[&1], counts[&2]], [7, 220]);
    }

    #[test]
    fn an_interrupt_lasts_through_those_inside_it_and_through_exceptions() {
        for place in [Place::User, OUTER] {
            let counts = credited(&[
                (1, 2, Step::Interrupt(place)),
                // KVM injects again what an exit kept from being delivered.
                (0, 0, Step::Interrupt(place)),
                (0, 10, Step::Interrupt(INNER)),
                (0, 10, Step::Return(INNER)),
                (0, 10, Step::Return(INNER)),
                (0, 10, Step::Return(place)),
                (0, 4, RETURN),
            ]);
            assert_eq!(counts[&1], 7, "{place:?}");
        }
    }

    #[test]
    fn a_request_is_left_out_whole_though_it_faults_or_is_preempted() {
        let counts = credited(&[
            (1, 0, asks(Request::Hold)),
            (10, 10, asks(Request::Release)),
            (0, 10, Step::Return(INNER)),
            (0, 10, Step::Switch { to: 2 }),
            (0, 10, Step::Switch { to: 1 }),
            (0, 10, RETURN),
            (2, 4, CALL),
        ]);
        assert_eq!(counts[&1], 7);
    }

    #[test]
    fn holds_nest_and_take_their_own_calls_with_them() {
        let counts = credited(&[
            (1, 0, asks(Request::Hold)),
            (10, 10, asks(Request::Hold)),
            (10, 10, asks(Request::Release)),
            (10, 10, asks(Request::Release)),
            (0, 10, RETURN),
            (2, 4, CALL),
        ]);
        assert_eq!(counts[&1], 7);
    }

    #[test]
    fn a_displaced_call_and_a_disowned_life_are_refunded() {
        let counts = credited(&[
            (1, 2, CALL),
            (0, 10, Step::Switch { to: 2 }),
            (0, 0, Step::Birth),
            (30, 30, asks(Request::ExcuseDisplaced)),
            (30, 30, asks(Request::Disown)),
            (30, 30, Step::Switch { to: 1 }),
            (0, 10, RETURN),
            (4, 0, CALL),
        ]);
        assert_eq!([counts[&1], counts[&2]], [7, 0]);
    }

    #[test]
    fn nothing_is_lost_of_more_threads_than_rows() {
        let threads = 2..2 * ROWS as u64;
        let trace: Vec<_> = threads.map(|to| (1, 0, Step::Switch { to })).collect();
        let counts = credited(&trace);
        assert_eq!(counts.len(), ROWS);
        assert_eq!(Ok(counts.values().sum()), i64::try_from(trace.len()));
    }
}
