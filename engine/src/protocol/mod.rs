//! What the engine asks of the front end, and the answers.
//!
//! Both sides come from one build, so nothing here is versioned. Every time is in nanoseconds on
//! the engine's clock, from the moment the machine was made.

mod samples;
mod spec;

use guest_walker::Symbol;
pub use samples::{Mode, SampleFrame, SampleHeader, Samples};
use serde::{Deserialize, Serialize};
pub use spec::{Job, Sampling, Spec, Target, TimerSpec};

use crate::counters::Totals;

/// The most bytes of a blob or a file that one call carries.
pub const CHUNK_BYTES: usize = 2 << 20;

/// Each call may carry a payload of raw bytes. Answers that name no type are raw bytes too.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// Answered by a [`Spec`].
    Spec,
    /// Says that the guest is idle and its agent waits. [`Call::Job`] comes next.
    Booted,
    /// Answered by a [`Job`]. The engine forgets the [`Orders`] from before.
    Job,
    /// Answered by exactly `length` bytes.
    Read {
        blob: Blob,
        offset: u64,
        length: usize,
    },
    WriteDisk {
        disk: usize,
        offset: u64,
    },
    FlushDisk {
        disk: usize,
    },
    /// Carries a FUSE request, and is answered by its reply.
    Fuse {
        share: Share,
        time_ns: u64,
    },
    /// Carries bytes from the agent. Answered by [`Orders`] followed by bytes for the agent.
    Agent {
        time_ns: u64,
        wants_input: bool,
    },
    /// Carries the console's output.
    Console,
    /// Answered by what was typed into the console.
    ConsoleInput,
    /// Answered by an [`Identity`].
    Identify(Code),
    /// Carries part of the file that [`Identity::SendContents`] asked for.
    Contents {
        offset: u64,
    },
    /// Says that all of that file that the guest has in memory was sent. Answered like `Identify`.
    ContentsSent,
    /// Carries [`Samples`].
    Samples,
    /// Carries a kernel function as it is in the guest's memory.
    KernelCode {
        module: u32,
        offset: u64,
    },
    /// Carries [`Samples`] that hold what each vCPU and each waiting task is doing.
    Dump,
    /// One line for the user.
    Notice(String),
    /// Made at [`Spec::poll_ns`]. Answered by [`Orders`].
    Poll(Progress),
    /// The last call.
    Finished(Ending),
}

/// Bytes that the front end holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Blob {
    Kernel,
    Initramfs,
    KernelTables,
    UnwindTable { module: u32 },
    Disk(usize),
}

/// One of the two virtio-fs devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Share {
    Root,
    Writable,
}

impl Share {
    /// The name by which the guest mounts it.
    pub fn tag(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::Writable => "rw",
        }
    }
}

/// What the front end wants from now on. Two threads fetch orders, so only the newest count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub sequence: u64,
    /// The guest has booted, and has no use for time until it gets its job.
    pub agent_waits: bool,
    /// When to start sampling and counting; `None` stops both.
    pub measure_from_ns: Option<u64>,
    pub command_pid: u32,
    /// Each increase asks for a [`Call::Dump`].
    pub dumps: u32,
    /// There are bytes for the agent or the console.
    pub has_input: bool,
    pub stop: bool,
}

/// Code that a stack passed through for the first time. The guest chose every field.
#[derive(Debug, Serialize, Deserialize)]
pub enum Code {
    File {
        #[serde(with = "serde_bytes")]
        path: Vec<u8>,
        file_system: String,
        inode: u64,
        size: u64,
    },
    /// The payload is its ELF image.
    Vdso,
    KernelModule {
        name: String,
        symbols: Vec<Symbol>,
    },
    Bpf {
        name: String,
        size: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Identity {
    /// `table_bytes` is the size of the module's [`Blob::UnwindTable`], or 0 if it has none.
    Known { module: u32, table_bytes: u64 },
    /// Only the guest has this file.
    SendContents,
}

/// What has happened since the last poll.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub time_ns: u64,
    pub tally: Tally,
    /// How long each sample kept its vCPU stopped.
    pub pauses_ns: Vec<u32>,
    /// By vCPU, since the start.
    pub totals: Vec<Totals>,
}

/// The fate of samples: `taken` is the sum of those sent, `idle`, `filtered` and `lost`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub taken: u64,
    pub idle: u64,
    pub filtered: u64,
    pub lost: u64,
    /// Ticks that passed while the vCPU was stopped or had no host CPU. They are not in `taken`.
    pub missed_ticks: u64,
    /// Ticks that found the host at work. See [`Sampling::longest_stop_ns`]. They are not in `taken`.
    pub host_ticks: u64,
    /// Walks of sleeping tasks that woke meanwhile. They are not in `taken`.
    pub discarded_sleeping_walks: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.taken += more.taken;
        self.idle += more.idle;
        self.filtered += more.filtered;
        self.lost += more.lost;
        self.missed_ticks += more.missed_ticks;
        self.host_ticks += more.host_ticks;
        self.discarded_sleeping_walks += more.discarded_sleeping_walks;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// By [`Orders::stop`].
    Stopped,
    PowerOff,
    Reset,
    TripleFault,
    Failed(String),
}
