//! The records inside a chunk: a kind, a length and a body.
//!
//! Readers skip kinds that they do not know, and bytes after the fields that they know.
//! Each definition takes the next id of its kind, and refers only to earlier definitions.

use serde::{Deserialize, Serialize};

use super::chunk::Fault;
use super::counts::MarkCounts;
use super::facts::{Accounting, Clock, Header, Mark, Mode, Outcome, Switch, TaskEvent, TaskId};
use super::simulation::Simulation;

/// The index of a [`Record::Text`].
pub(crate) type TextId = u32;

/// One JSON object with the fields of both parts. Callers build the public structs by literals,
/// so a field that the format gains goes in `extra`.
#[derive(Debug, Serialize)]
pub(crate) struct Extended<Base, Extra> {
    #[serde(flatten)]
    pub base: Base,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct HeaderExtra {
    pub clock: Option<Clock>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub simulation: Option<Simulation>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct AccountingExtra {
    #[serde(default)]
    pub host_ticks: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Module {
    pub name: TextId,
    pub build_id: Vec<u8>,
}

/// A part of a program's file, and its link address.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

impl Segment {
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let inside = offset.checked_sub(self.offset)?;
        self.address
            .checked_add(inside)
            .filter(|_| inside < self.size)
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let inside = address.checked_sub(self.address)?;
        self.offset
            .checked_add(inside)
            .filter(|_| inside < self.size)
    }
}

/// A range of machine code. One without a name is known only from an unwind table, or is a
/// single address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Function {
    pub module: u32,
    pub start: u64,
    pub name: Option<TextId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Line {
    pub file: TextId,
    pub line: u32,
}

impl Line {
    /// Of lines that each hold from a displacement on, the one at `displacement`.
    pub fn at(lines: &[(u32, Self)], displacement: u64) -> Option<Self> {
        let after = lines.partition_point(|&(from, _)| u64::from(from) <= displacement);
        Some(lines[..after].last()?.1)
    }
}

/// An instruction in a function, and what the source says about it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Location {
    pub function: u32,
    /// Bytes from the function's start.
    pub displacement: u64,
    pub line: Option<Line>,
    /// Functions inlined here, outermost first.
    pub inlined: Vec<(TextId, Option<Line>)>,
}

/// What was learnt of a location after it was defined. It replaces what was known.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LateLocation {
    pub id: u32,
    pub location: Location,
}

/// An instruction in generated code. It is named by a [`JitSymbol`], which may come later.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct JitLocation {
    pub module: u32,
    pub pid: u32,
    pub address: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct JitSymbol<'a> {
    pub pid: u32,
    pub start: u64,
    pub size: u64,
    #[serde(with = "serde_bytes")]
    pub name: &'a [u8],
}

/// The instructions of a generated function.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct JitCode<'a> {
    /// How many [`JitSymbol`]s came before its own.
    pub symbol: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: &'a [u8],
    /// The source line that holds from each displacement on.
    pub lines: Vec<(u32, Line)>,
}

/// A language's runtime, and the native file that holds it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Runtime<'a> {
    pub module: u32,
    /// By name, so that a reader can pass over one that it does not know.
    pub language: &'a str,
    pub name: &'a str,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Cgroup<'a> {
    pub pid: u32,
    pub process_start_ns: u64,
    pub path: &'a str,
}

/// An id, written as 0 if it is the newest of its kind and otherwise as one more than itself.
/// Most definitions are used at once, and zeros compress where a rising number does not.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Recent(u32);

impl Recent {
    /// `defined` is the number of ids so far.
    pub fn new(id: u32, defined: u32) -> Self {
        let after = id.saturating_add(1);
        Self(if after == defined { 0 } else { after })
    }

    /// The index into `table`, if it has one.
    pub fn within<T>(self, table: &[T]) -> Option<u32> {
        let defined = crate::next_id(table);
        let after = if self.0 == 0 { defined } else { self.0 };
        after.checked_sub(1).filter(|&id| id < defined)
    }
}

/// A location at the address where one process had it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Frame {
    pub location: Recent,
    /// The address less the location's offset, which is the same for a whole mapping.
    pub bias: i64,
    pub kernel: bool,
    pub is_return_address: bool,
}

/// Defines one stack per frame, each inside the one before. Stack 0 is the empty stack.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Stacks {
    pub parent: u32,
    pub frames: Vec<u32>,
}

/// A thread under the names that it had at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Thread {
    pub task: TaskId,
    pub process_start_ns: u64,
    pub process_name: TextId,
    pub name: TextId,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub event: u16,
    pub mode: Mode,
    pub irqs_off: bool,
    pub end: TextId,
    pub cpu: u16,
    pub thread: u32,
    pub weight: u64,
    /// Nanoseconds after the sample before it in the file.
    pub time_step: i64,
    pub late_ns: u32,
    pub stack: Recent,
    /// It follows the other fields, unless it says nothing.
    #[serde(skip)]
    pub activity: Activity,
}

/// What a sample's thread was doing, beside its stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Activity {
    pub system_call: Option<TextId>,
    pub wait: Option<TextId>,
    pub object: Option<TextId>,
    pub address: Option<u64>,
    /// Shared by the samples of one sleep and its [`Record::Waker`]. 0 for none.
    pub sleep: u32,
}

/// A function's instructions, for `annotate`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Code<'a> {
    pub module: u32,
    pub start: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: &'a [u8],
    /// Names of the functions that it calls or jumps to, by their distance from `start`.
    pub targets: Vec<(i64, TextId)>,
    /// The source line that holds from each displacement on.
    pub lines: Vec<(u32, Line)>,
}

/// Rare records are JSON, whose fields can come and go freely.
mod json {
    use serde::de::DeserializeOwned;

    pub fn encode(value: &impl serde::Serialize, out: &mut Vec<u8>) {
        serde_json::to_writer(out, value).expect("records are plain data");
    }

    pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
        serde_json::from_slice(body).ok()
    }
}

mod extended_json {
    use serde::de::DeserializeOwned;

    pub use super::json::encode;
    use super::{Extended, json};

    /// Each part is parsed by itself, because serde cannot read a flattened map's numeric keys.
    pub fn decode<Base: DeserializeOwned, Extra: DeserializeOwned>(
        body: &[u8],
    ) -> Option<Box<Extended<Base, Extra>>> {
        Some(Box::new(Extended {
            base: json::decode(body)?,
            extra: json::decode(body)?,
        }))
    }
}

mod packed {
    pub fn encode(value: &impl serde::Serialize, out: &mut Vec<u8>) {
        postcard::to_io(value, out).expect("records are plain data");
    }

    pub fn decode<'a, T: serde::Deserialize<'a>>(body: &'a [u8]) -> Option<T> {
        postcard::from_bytes(body).ok()
    }
}

mod with_activity {
    use super::{Activity, Sample, packed};

    pub fn encode(sample: &Sample, out: &mut Vec<u8>) {
        packed::encode(sample, out);
        if sample.activity != Activity::default() {
            packed::encode(&sample.activity, out);
        }
    }

    pub fn decode(body: &[u8]) -> Option<Sample> {
        let (mut sample, rest) = postcard::take_from_bytes::<Sample>(body).ok()?;
        if !rest.is_empty() {
            sample.activity = packed::decode(rest)?;
        }
        Some(sample)
    }
}

mod raw {
    pub fn encode(value: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(value);
    }

    pub fn decode(body: &[u8]) -> Option<&[u8]> {
        Some(body)
    }
}

macro_rules! records {
    ($($(#[$doc:meta])* $kind:literal $name:ident($body:ty) as $encoding:ident,)*) => {
        #[derive(Debug)]
        pub(crate) enum Record<'a> {
            $($(#[$doc])* $name($body),)*
            /// A kind that a later vmprof added.
            Unknown,
        }

        impl Record<'_> {
            /// Fills `body` and returns the kind.
            pub fn encode(&self, body: &mut Vec<u8>) -> u32 {
                match self {
                    $(Self::$name(value) => { $encoding::encode(value, body); $kind })*
                    Self::Unknown => 0,
                }
            }
        }

        impl<'a> Envelope<'a> {
            pub fn decode(&self) -> Result<Record<'a>, Fault> {
                match self.kind {
                    $($kind => $encoding::decode(self.body).map(Record::$name),)*
                    _ => Some(Record::Unknown),
                }
                .ok_or(Fault::Record)
            }
        }
    };
}

records! {
    1 Header(Box<Extended<Header, HeaderExtra>>) as extended_json,
    2 Accounting(Box<Extended<Accounting, AccountingExtra>>) as extended_json,
    3 Outcome(Outcome) as json,
    /// The time at which the command started, or with `--boot` the kernel.
    4 Start(u64) as packed,
    5 Text(&'a [u8]) as raw,
    6 Module(Module) as packed,
    7 Function(Function) as packed,
    8 Location(Location) as packed,
    9 JitLocation(JitLocation) as packed,
    10 JitSymbol(JitSymbol<'a>) as packed,
    11 Frame(Frame) as packed,
    12 Stacks(Stacks) as packed,
    13 Thread(Thread) as packed,
    14 Sample(Sample) as with_activity,
    15 Code(Code<'a>) as packed,
    16 Task(TaskEvent) as packed,
    17 Switch(Switch) as packed,
    18 Mark(Mark) as packed,
    19 MarkCounts(MarkCounts) as packed,
    /// Of a deterministic run.
    20 Seed(u64) as packed,
    /// The newest module is a script's file, in the language of this name.
    21 ScriptModule(&'a str) as packed,
    /// The newest module holds a runtime's own generated code.
    22 StubModule(()) as packed,
    /// The newest location is a script's, and was inlined into the next script frame outwards.
    23 InlinedScript(()) as packed,
    24 Runtime(Runtime<'a>) as packed,
    25 RuntimeNote(&'a str) as packed,
    /// Of the newest module's file.
    26 Segments(Vec<Segment>) as packed,
    27 LateLocation(LateLocation) as packed,
    /// Where the mapping of the next `JitLocation` starts.
    28 JitMapping(u64) as packed,
    /// When the code of the newest `JitSymbol` came to be there.
    29 JitTime(u64) as packed,
    30 JitCode(JitCode<'a>) as packed,
    /// What ended a sleep. It is no sample, and its time is a step from 0.
    31 Waker(Sample) as with_activity,
    /// A sweep found a thread on a vCPU. It is no sample either, and has no stack.
    32 Seat(Sample) as with_activity,
    /// The last for a process holds for all its samples.
    33 Cgroup(Cgroup<'a>) as packed,
}

impl Record<'_> {
    pub fn header(header: &Header, clock: Clock, simulation: Option<&Simulation>) -> Self {
        Self::Header(Box::new(Extended {
            base: header.clone(),
            extra: HeaderExtra {
                clock: Some(clock),
                simulation: simulation.cloned(),
            },
        }))
    }

    pub fn accounting(accounting: &Accounting, host_ticks: u64) -> Self {
        Self::Accounting(Box::new(Extended {
            base: accounting.clone(),
            extra: AccountingExtra { host_ticks },
        }))
    }
}

/// A record whose body has not been decoded.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Envelope<'a> {
    pub kind: u32,
    #[serde(with = "serde_bytes")]
    pub body: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Takes the first record off `records`.
    pub fn take(records: &mut &'a [u8]) -> Result<Self, Fault> {
        let (envelope, rest) = postcard::take_from_bytes(records).map_err(|_| Fault::Record)?;
        *records = rest;
        Ok(envelope)
    }

    pub fn append_to(&self, records: &mut Vec<u8>) {
        packed::encode(self, records);
    }
}
