//! What a recording says about its run: the header, accounting, outcome and timeline.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What ran the guest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Host {
    #[default]
    Kvm,
    Emulated,
    Deterministic,
}

impl Host {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kvm => "kvm",
            Self::Emulated => "emulated",
            Self::Deterministic => "deterministic",
        }
    }

    /// The clock of a recording that states none.
    pub(crate) fn implied_clock(self) -> Clock {
        match self {
            Self::Kvm | Self::Emulated => Clock::Wall,
            Self::Deterministic => Clock::Instructions,
        }
    }
}

/// What a recording's nanoseconds are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    /// Real time.
    #[default]
    Wall,
    /// One for each emulated instruction. The clock also passes while the guest is idle.
    Instructions,
}

impl Clock {
    pub fn name(self) -> &'static str {
        match self {
            Self::Wall => "wall",
            Self::Instructions => "instructions",
        }
    }
}

/// What a sample's weight counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    #[default]
    Nanoseconds,
    /// Occurrences of a counter's event.
    Count,
}

/// A timer or counter that takes samples.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    pub name: String,
    pub unit: Unit,
}

/// What a result depends on, besides its inputs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// vmprof's version.
    pub vmprof: String,
    /// QEMU's version, unless the guest ran on hardware.
    pub qemu: Option<String>,
    pub kernel_build_id: Option<String>,
    /// The release of the emulated host's kernel.
    pub host_kernel: Option<String>,
}

/// What is known before the first sample.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub host: Host,
    /// The guest kernel's release.
    pub kernel: String,
    pub command: Vec<String>,
    pub vcpus: u32,
    /// Samples name their event by its index here.
    pub events: Vec<Event>,
    pub guest_user: bool,
    /// Whether sleeping threads were sampled too.
    pub wall: bool,
    /// When the run began, since the Unix epoch.
    pub started_unix_ns: u64,
    pub provenance: Provenance,
}

/// How a run ended. A recording without one is unfinished.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// vmprof's own exit status.
    pub exit_status: i32,
    /// From the start of sampling to its end.
    pub duration_ns: u64,
    /// A digest of the files and input that a deterministic run read.
    pub inputs_digest: Option<String>,
    /// The run was cut short by a signal or a failure, so the recording counts as unfinished.
    pub interrupted: bool,
}

/// Where the samples went, counted from the start: taken = written + idle + filtered + lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Accounting {
    pub taken: u64,
    /// Idle samples that were discarded.
    pub idle: u64,
    pub filtered: u64,
    pub lost: u64,
    pub missed_ticks: u64,
    pub discarded_sleeping_walks: u64,
    pub pmis: u64,
    /// The total time for which vCPUs were stopped by sampling.
    pub paused_ns: u64,
    pub pauses: Histogram,
}

/// Counts of durations, each kept to within about 3%.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram(BTreeMap<u64, u64>);

impl Histogram {
    /// Counts `times` durations of `ns`.
    pub fn add(&mut self, ns: u64, times: u64) {
        const KEPT_BITS: u32 = 5;
        if times > 0 {
            let dropped = (u64::BITS - ns.leading_zeros()).saturating_sub(KEPT_BITS);
            let middle = (ns >> dropped << dropped) | (1 << dropped >> 1);
            let count = self.0.entry(middle).or_default();
            *count = count.saturating_add(times);
        }
    }

    /// The duration that `percent` of the counted ones do not exceed.
    pub fn percentile(&self, percent: u8) -> Option<u64> {
        let all: u128 = self.0.values().map(|&count| u128::from(count)).sum();
        let mut seen = 0;
        self.0.iter().find_map(|(&ns, &count)| {
            seen += u128::from(count);
            (seen * 100 >= all * u128::from(percent)).then_some(ns)
        })
    }
}

/// What the sampled task was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    User,
    Kernel,
    Idle,
    Sleeping,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::User, Self::Kernel, Self::Idle, Self::Sleeping];

    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Kernel => "kernel",
            Self::Idle => "idle",
            Self::Sleeping => "sleeping",
        }
    }
}

/// A thread, by its ids in the guest's first pid namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskId {
    pub pid: u32,
    pub tid: u32,
}

/// A step in a thread's life.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskEvent {
    pub time_ns: u64,
    pub task: TaskId,
    pub change: TaskChange,
}

impl TaskEvent {
    /// Whether code that the pid had generated is gone after this.
    pub(crate) fn replaces_address_space(&self) -> bool {
        match self.change {
            TaskChange::Fork { .. } => self.task.pid == self.task.tid,
            TaskChange::Exec { .. } => true,
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskChange {
    /// It was there when tracking began or was resynchronised.
    Existing {
        parent_pid: u32,
        name: Vec<u8>,
        argv: Vec<Vec<u8>>,
    },
    /// It was created: a process where pid equals tid, else a thread.
    Fork {
        parent: TaskId,
        name: Vec<u8>,
    },
    Exec {
        name: Vec<u8>,
        argv: Vec<Vec<u8>>,
    },
    Rename {
        name: Vec<u8>,
    },
    /// `status` is as a shell gives it: the exit code, or 128 plus the signal.
    Exit {
        status: Option<i32>,
    },
    /// The guest dropped this many events. The task means nothing.
    Lost {
        count: u64,
    },
}

/// A vCPU went from one thread to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    pub time_ns: u64,
    pub cpu: u16,
    pub from: TaskId,
    pub to: TaskId,
    /// Whether `from` could have gone on running.
    pub preempted: bool,
}

/// A mark that the workload made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub time_ns: u64,
    pub task: TaskId,
    pub kind: MarkKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MarkKind {
    Note {
        text: String,
    },
    Begin {
        name: String,
    },
    /// `count` is the number of iterations that the region ran.
    End {
        name: String,
        count: Option<u64>,
    },
    Pause,
    Resume,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_the_bucket_width() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.percentile(50), None);
        for microseconds in 1..=1000 {
            histogram.add(microseconds * 1000, 1);
        }
        assert!(histogram.percentile(50).unwrap().abs_diff(500_000) < 16_000);
        assert!(histogram.percentile(99).unwrap().abs_diff(990_000) < 32_000);
        histogram.add(0, u64::MAX);
        histogram.add(u64::MAX, 1);
        assert_eq!(histogram.percentile(50), Some(0));
    }
}
