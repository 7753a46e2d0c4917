//! What the user should hear, once, about where counts come from.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::NoSource;
use crate::event::{Counter, EventSpec};

/// A guest can program any number of raw events, and must not flood the terminal with them.
const MAX_NOTICES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    TimeForCycles(NoSource),
    /// The guest programmed a counter that will stand still.
    NotCounted {
        counter: Counter,
        why: String,
    },
    PeriodRaised {
        event: EventSpec,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimeForCycles(why) => write!(
                f,
                "{why}, so cycle counters measure time: tsc-ticks while the vCPU runs, with :u \
                 and :k estimated"
            ),
            Self::NotCounted { counter, why } => {
                write!(
                    f,
                    "the guest asked to count {counter}, which will read 0: {why}"
                )
            }
            Self::PeriodRaised { event } => write!(
                f,
                "the period of {event} was too short for the guest to make progress; it is raised \
                 to one sample in 200us"
            ),
        }
    }
}

/// Keeps the first few, and hands out each once.
pub struct Notices<T = Notice> {
    all: Vec<T>,
    taken: usize,
}

impl<T> Default for Notices<T> {
    fn default() -> Self {
        Self {
            all: Vec::new(),
            taken: 0,
        }
    }
}

impl<T: PartialEq> Notices<T> {
    pub fn add(&mut self, notice: T) {
        if self.all.len() < MAX_NOTICES && !self.all.contains(&notice) {
            self.all.push(notice);
        }
    }

    pub fn take(&mut self) -> &[T] {
        let start = std::mem::replace(&mut self.taken, self.all.len());
        &self.all[start..]
    }
}
