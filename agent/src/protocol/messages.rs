//! The messages on the agent's port.
//!
//! Every `time_ns` is the guest's `CLOCK_MONOTONIC`. Every pid and tid is the kernel's own, as in
//! the first pid namespace. Names are raw bytes chosen by the guest.

use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf;

use super::{Job, Origin, WindowSize};

/// Bytes of one stream that the agent may have sent beyond those that [`ToAgent::OutputWritten`]
/// has acknowledged.
pub const OUTPUT_WINDOW: usize = 1 << 20;
/// The most bytes in one [`ToAgent::Stdin`].
pub const STDIN_CHUNK: usize = 128 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromAgent {
    /// The first message but for logs. The agent has done all that it can without [`ToAgent::Job`].
    Waiting,
    /// Stamped just before it is sent. A few come first, and one opens each batch of reports. The
    /// least delayed gives the offset between the two clocks.
    Clock {
        monotonic_ns: u64,
    },
    /// Asks for [`ToAgent::BootTime`], and is stamped just before it is sent.
    BootTimeWanted {
        monotonic_ns: u64,
    },
    /// The command's process exists, and executes the command next.
    Starting {
        time_ns: u64,
        pid: u32,
    },
    Output {
        stream: Stream,
        bytes: ByteBuf,
    },
    /// Asks for one [`ToAgent::Stdin`] or [`ToAgent::StdinClosed`].
    StdinWanted,
    Tasks(Vec<TaskEvent>),
    Switches {
        cpu: u32,
        switches: Vec<Switch>,
        lost: u64,
    },
    /// Sent once, before the first [`Marking`] that is prompt.
    RegionsAhead,
    Mark(Marking),
    /// Lines added to the process's `/tmp/perf-PID.map`. `time_ns` lies within its life.
    JitSymbols {
        time_ns: u64,
        pid: u32,
        symbols: Vec<JitSymbol>,
    },
    /// The next bytes of the process's jitdump. `monotonic_ns` is `time_ns` again, for the host to
    /// leave on the guest's clock, as the times in the file are.
    JitDump {
        time_ns: u64,
        monotonic_ns: u64,
        pid: u32,
        is_start: bool,
        bytes: ByteBuf,
    },
    /// Whole-guest counts since `Starting`, by CPU. The last comes just after `Exited`.
    Counters {
        time_ns: u64,
        cpus: Vec<CpuCounts>,
    },
    ProcessCounts(Vec<ProcessCounts>),
    /// The first process that the kernel killed for this cause, be it the command or another.
    Died {
        cause: Death,
        name: String,
    },
    /// One line for the user.
    Warning(String),
    Log(logs::Line),
    /// The agent cannot go on, and sends nothing more.
    Failed {
        message: String,
    },
    /// The command has ended, with a shell's status: 128+N for signal N, 126 or 127 if it could not
    /// be executed.
    Exited {
        time_ns: u64,
        status: u8,
    },
    /// All output and reports are sent and all writes are synced: the VM may be destroyed.
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToAgent {
    /// The first message, and the only one that may be longer than [`super::MAX_MESSAGE`].
    Job(Box<Job>, Origin),
    /// The host's wall clock when the guest's `CLOCK_MONOTONIC` was zero.
    BootTime {
        since_epoch_ns: u64,
    },
    Stdin(ByteBuf),
    StdinClosed,
    /// Gives back part of the [`OUTPUT_WINDOW`].
    OutputWritten {
        stream: Stream,
        bytes: u32,
    },
    /// The stream's reader has gone, so the command gets `SIGPIPE`.
    OutputClosed {
        stream: Stream,
    },
    /// Signals the command's process group.
    Signal(i32),
    Resize(WindowSize),
    /// Asks for [`FromAgent::JitDump`]s of a file that the process has mapped.
    FollowJitDump {
        pid: u32,
        path: Vec<u8>,
        mapped_at: std::ops::Range<u64>,
    },
    /// Ends the command: `SIGTERM` to its group, and `SIGKILL` [`STOP_GRACE_NS`] later.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Death {
    OutOfMemory,
    IllegalInstruction,
}

/// How long a command may take to obey [`ToAgent::Stop`].
pub const STOP_GRACE_NS: u64 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// A change in the life of thread `tid` of process `pid`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskEvent {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub change: TaskChange,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskChange {
    /// Found alive at the start, or after `Lost`. Only a process's first thread has `argv`.
    Existing {
        parent_pid: u32,
        name: ByteBuf,
        argv: Vec<ByteBuf>,
        kernel_thread: bool,
    },
    /// A new process if `pid == tid`, else a new thread, whose `parent_pid` is `pid`.
    Fork {
        parent_pid: u32,
        name: ByteBuf,
    },
    /// `argv` is empty if the process was gone before it could be read.
    Exec {
        name: ByteBuf,
        argv: Vec<ByteBuf>,
    },
    Rename {
        name: ByteBuf,
    },
    /// `status` is a shell's: the exit code, or 128+N for signal N.
    Exit {
        status: u8,
    },
    /// The kernel dropped events; `pid` and `tid` are 0. Every living task follows as `Existing`.
    Lost {
        count: u64,
    },
}

/// One CPU changing tasks. The idle task has pid and tid 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    pub time_ns: u64,
    pub from_pid: u32,
    pub from_tid: u32,
    pub to_pid: u32,
    pub to_tid: u32,
    /// The outgoing task could have run on.
    pub preempted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marking {
    pub time_ns: u64,
    pub mark: Mark,
    pub scope: Scope,
    /// Its writer does no work that counts between making it and the host's hearing of it.
    pub is_prompt: bool,
}

/// Whose work a region holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    #[default]
    Guest,
    Process(u32),
    Thread(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mark {
    Note(String),
    Begin(String),
    End {
        name: String,
        count: Option<u64>,
    },
    Pause,
    Resume,
    /// A trial is a region only if it is then given a name, before another has ended.
    TrialBegin,
    TrialEnd {
        count: u64,
    },
    TrialKeep(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JitSymbol {
    pub start: u64,
    pub size: u64,
    pub name: ByteBuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuCounts {
    pub context_switches: u64,
    pub page_faults: u64,
}

/// Processes born after so many are counted as part of their parents.
pub const MAX_COUNTED_PROCESSES: usize = 1 << 20;

/// What one process, with all its threads but not its children, had counted when it ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessCounts {
    pub pid: u32,
    pub parent_pid: u32,
    /// The parent's place in the order of birth, since pids are reused. The command has none.
    pub parent: Option<usize>,
    pub name: ByteBuf,
    /// In the order of [`Counting::per_process`](super::Counting::per_process); `None` for an event
    /// that the guest cannot count.
    pub counts: Vec<Option<u64>>,
}
