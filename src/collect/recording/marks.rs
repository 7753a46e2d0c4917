//! Records marks, each with what its scope had counted by then.

use std::collections::HashMap;
use std::io::Write;

use agent::protocol::{self as wire, Marking};
use profile::{ExactCount, Mark, MarkKind, Recorder, Scope, TaskId, UnpairedMarks};
use protocol::ThreadWork;

/// The guest chooses them. The regions of any more are estimated from samples.
const MAX_SCOPES: usize = 1 << 16;

struct Moment {
    time_ns: u64,
    scope: Scope,
    counts: Vec<ExactCount>,
}

#[derive(Default)]
pub struct MarkWriter {
    /// The index of each event that [`ThreadWork`] counts.
    exact_events: Vec<u16>,
    is_counting: bool,
    /// Since each scope's first mark.
    totals: HashMap<Scope, Vec<ExactCount>>,
    trial_begin: Option<Moment>,
    /// The last that has ended, with its iterations.
    trial: Option<([Moment; 2], u64)>,
    pub unpaired: UnpairedMarks,
}

impl MarkWriter {
    pub fn new(exact_events: Vec<u16>) -> Self {
        Self {
            exact_events,
            ..Self::default()
        }
    }

    pub fn add_work(&mut self, work: &[ThreadWork]) {
        self.is_counting = true;
        for ThreadWork { pid, tid, counts } in work {
            for scope in [Scope::Guest, Scope::Process(*pid), Scope::Thread(*tid)] {
                let totals = self.totals.get_mut(&scope).into_iter().flatten();
                for (total, &[user, kernel]) in totals.zip(counts) {
                    total.user = total.user.wrapping_add_signed(user);
                    total.kernel = total.kernel.wrapping_add_signed(kernel);
                }
            }
        }
    }

    pub fn record(&mut self, marking: Marking, recorder: &mut Recorder<impl Write>) {
        let now = self.moment(&marking);
        let kind = match marking.mark {
            wire::Mark::Note(text) => MarkKind::Note { text },
            wire::Mark::Begin(name) => MarkKind::Begin { name },
            wire::Mark::End { name, count } => MarkKind::End { name, count },
            wire::Mark::Pause => MarkKind::Pause,
            wire::Mark::Resume => MarkKind::Resume,
            wire::Mark::TrialBegin => return self.trial_begin = Some(now),
            wire::Mark::TrialEnd { count } => {
                return self.trial = self.trial_begin.take().map(|begin| ([begin, now], count));
            }
            wire::Mark::TrialKeep(name) => {
                let Some(([begin, end], count)) = self.trial.take() else {
                    return;
                };
                self.write(MarkKind::Begin { name: name.clone() }, begin, recorder);
                let count = Some(count);
                return self.write(MarkKind::End { name, count }, end, recorder);
            }
        };
        self.write(kind, now, recorder);
    }

    fn moment(&mut self, marking: &Marking) -> Moment {
        let scope = match marking.scope {
            wire::Scope::Guest => Scope::Guest,
            wire::Scope::Process(pid) => Scope::Process(pid),
            wire::Scope::Thread(tid) => Scope::Thread(tid),
        };
        let has_room = self.totals.len() < MAX_SCOPES || self.totals.contains_key(&scope);
        let zeros = || (self.exact_events.iter().copied().map(ExactCount::zero)).collect();
        let counts = (self.is_counting && marking.is_prompt && has_room)
            .then(|| self.totals.entry(scope).or_insert_with(zeros).clone());
        Moment {
            time_ns: marking.time_ns,
            scope,
            counts: counts.unwrap_or_default(),
        }
    }

    fn write(&mut self, kind: MarkKind, at: Moment, recorder: &mut Recorder<impl Write>) {
        self.unpaired.add_in(at.scope, &kind);
        let task = match at.scope {
            Scope::Guest => TaskId::default(),
            Scope::Process(pid) => TaskId { pid, tid: 0 },
            Scope::Thread(tid) => TaskId { pid: 0, tid },
        };
        let time_ns = at.time_ns;
        recorder.mark_with_counts(
            Mark {
                time_ns,
                task,
                kind,
            },
            at.scope,
            at.counts,
        );
    }
}
