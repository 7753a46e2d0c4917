//! A recording in memory.

use std::borrow::Cow;
use std::ops::Range;

use crate::format::chunk::Fault;
use crate::format::counts::{ExactCount, Scope};
use crate::format::facts::{Accounting, Clock, Header, MarkKind, Mode, Outcome};
use crate::format::facts::{Switch, TaskEvent, TaskId};
use crate::format::record::{Function, Line, Module, TextId, Thread};
use crate::format::simulation::Simulation;

/// The stack without frames.
pub(crate) const EMPTY_STACK: u32 = 0;

/// The call and the symbol that stand in for the leaf of the empty stack.
pub(crate) const NO_STACK: u32 = 0;

/// Where and why reading stopped early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("damaged at byte {position} ({fault})")]
pub struct Damage {
    pub position: u64,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub time_ns: u64,
    pub weight: u64,
    pub stack: u32,
    pub thread: u32,
    pub late_ns: u32,
    pub end: TextId,
    pub cpu: u16,
    pub event: u16,
    pub mode: Mode,
    pub irqs_off: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stack {
    pub parent: u32,
    pub frame: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    pub location: u32,
    pub address: u64,
    pub kernel: bool,
    pub is_return_address: bool,
}

#[derive(Debug)]
pub(crate) struct Location {
    pub function: u32,
    pub displacement: u64,
    /// The function itself, then those inlined into it. Never empty.
    pub calls: Range<u32>,
}

/// One source-level function at a location.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Call {
    pub symbol: u32,
    pub line: Option<Line>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SymbolName {
    Known(TextId),
    /// Known only by where it starts in its module.
    At(u64),
}

/// A function as the views count it: all copies with one name in one module, inlined or not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Symbol {
    pub module: TextId,
    pub name: SymbolName,
    pub kernel: bool,
    pub only_inlined: bool,
}

#[derive(Debug)]
pub(crate) struct Code {
    pub module: u32,
    pub start: u64,
    pub bytes: Vec<u8>,
    pub targets: Vec<(i64, TextId)>,
    pub lines: Vec<(u32, Line)>,
}

#[derive(Debug)]
pub(crate) struct Mark {
    pub time_ns: u64,
    pub task: TaskId,
    pub kind: MarkKind,
    pub scope: Scope,
    pub counts: Vec<ExactCount>,
}

/// A whole recording. Times count from the start of the run, and samples are in time order.
/// The loader has checked every id in it, and has made equal texts and threads share one.
#[derive(Debug, Default)]
pub struct Recording {
    pub(crate) format_version: u32,
    pub(crate) header: Header,
    pub(crate) clock: Clock,
    pub(crate) simulation: Option<Simulation>,
    pub(crate) seed: Option<u64>,
    pub(crate) outcome: Option<Outcome>,
    pub(crate) damage: Option<Damage>,
    pub(crate) accounting: Accounting,
    pub(crate) host_ticks: u64,
    /// What was subtracted from the file's times.
    pub(crate) origin_ns: u64,
    pub(crate) texts: Vec<Box<str>>,
    pub(crate) modules: Vec<Module>,
    pub(crate) functions: Vec<Function>,
    pub(crate) symbols: Vec<Symbol>,
    pub(crate) calls: Vec<Call>,
    pub(crate) locations: Vec<Location>,
    pub(crate) frames: Vec<Frame>,
    /// A parent always comes before its children.
    pub(crate) stacks: Vec<Stack>,
    pub(crate) threads: Vec<Thread>,
    pub(crate) samples: Vec<Sample>,
    pub(crate) code: Vec<Code>,
    pub(crate) tasks: Vec<TaskEvent>,
    pub(crate) switches: Vec<Switch>,
    pub(crate) marks: Vec<Mark>,
}

impl Recording {
    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// What counted those of `events` that were simulated, if any was.
    pub(crate) fn simulation_of(&self, events: &[u16]) -> Option<Simulation> {
        let mut simulation = self.simulation.clone()?;
        (simulation.events).retain(|name| events.iter().any(|&it| self.event(it).name == *name));
        (!simulation.events.is_empty()).then_some(simulation)
    }

    /// Ticks of the instruction clock that came due while their vCPU ran no guest code, because
    /// the emulated host was at its own work or another vCPU had the turn. They are neither
    /// taken nor missed.
    pub fn host_ticks(&self) -> u64 {
        self.host_ticks
    }

    pub fn damage(&self) -> Option<Damage> {
        self.damage
    }

    /// Whether the run came to its end and all of it is here.
    pub fn is_finished(&self) -> bool {
        self.damage.is_none()
            && self
                .outcome
                .as_ref()
                .is_some_and(|outcome| !outcome.interrupted)
    }

    pub fn sample_count(&self) -> u64 {
        self.samples.len() as u64
    }

    /// Counts inlined code as part of the function that it was inlined into.
    pub fn drop_inlined_calls(&mut self) {
        for location in &mut self.locations {
            location.calls.end = location.calls.start + 1;
        }
    }

    pub(crate) fn duration_ns(&self) -> u64 {
        let last_sample = || self.samples.last().map_or(0, |sample| sample.time_ns);
        self.outcome
            .as_ref()
            .map_or_else(last_sample, |outcome| outcome.duration_ns)
    }

    pub(crate) fn text(&self, id: TextId) -> &str {
        &self.texts[id as usize]
    }

    pub(crate) fn thread_of(&self, sample: &Sample) -> &Thread {
        &self.threads[sample.thread as usize]
    }

    pub(crate) fn samples_of(&self, event: u16) -> impl Iterator<Item = &Sample> + Clone {
        self.samples
            .iter()
            .filter(move |sample| sample.event == event)
    }

    /// The events that have samples, or the first one if none has.
    pub(crate) fn sampled_events(&self) -> Vec<u16> {
        self.distinct_events(self.samples.iter().map(|sample| sample.event))
    }

    /// The same, with those that were only counted at marks.
    pub(crate) fn measured_events(&self) -> Vec<u16> {
        let counted = self.marks.iter().flat_map(|mark| &mark.counts);
        let sampled = self.samples.iter().map(|sample| sample.event);
        self.distinct_events(sampled.chain(counted.map(|count| count.event)))
    }

    fn distinct_events(&self, found: impl Iterator<Item = u16>) -> Vec<u16> {
        let mut sampled = vec![false; self.header.events.len()];
        found.for_each(|event| sampled[usize::from(event)] = true);
        let events: Vec<_> = (0..=u16::MAX)
            .zip(sampled)
            .filter_map(|(event, has)| has.then_some(event))
            .collect();
        if events.is_empty() { vec![0] } else { events }
    }

    pub(crate) fn event(&self, event: u16) -> &crate::Event {
        &self.header.events[usize::from(event)]
    }

    /// Leaf first.
    pub(crate) fn frames_of(&self, mut stack: u32) -> impl Iterator<Item = &Frame> {
        std::iter::from_fn(move || {
            let node = (stack != EMPTY_STACK).then(|| self.stacks[stack as usize])?;
            stack = node.parent;
            Some(&self.frames[node.frame as usize])
        })
    }

    pub(crate) fn location_of(&self, frame: &Frame) -> &Location {
        &self.locations[frame.location as usize]
    }

    /// Where a location is in its module.
    pub(crate) fn offset_of(&self, location: &Location) -> u64 {
        self.functions[location.function as usize]
            .start
            .wrapping_add(location.displacement)
    }

    /// Outermost first.
    pub(crate) fn calls_at(&self, frame: &Frame) -> &[Call] {
        let calls = &self.location_of(frame).calls;
        &self.calls[calls.start as usize..calls.end as usize]
    }

    /// The calls in a stack's innermost frame, outermost first. Never empty.
    pub(crate) fn leaf_calls(&self, stack: u32) -> Range<usize> {
        let no_stack = NO_STACK..NO_STACK + 1;
        let calls = self
            .frames_of(stack)
            .next()
            .map_or(&no_stack, |frame| &self.location_of(frame).calls);
        calls.start as usize..calls.end as usize
    }

    pub(crate) fn symbol(&self, id: u32) -> &Symbol {
        &self.symbols[id as usize]
    }

    pub(crate) fn known_name(&self, symbol: &Symbol) -> Option<&str> {
        match symbol.name {
            SymbolName::Known(name) => Some(self.text(name)),
            SymbolName::At(_) => None,
        }
    }

    /// A symbol's name, or `libc.so.6+0x1234` where it has none.
    pub(crate) fn label(&self, symbol: &Symbol) -> Cow<'_, str> {
        match symbol.name {
            SymbolName::Known(name) => self.text(name).into(),
            SymbolName::At(start) => {
                format!("{}+{start:#x}", file_name(self.text(symbol.module))).into()
            }
        }
    }
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
