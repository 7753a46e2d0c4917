//! What the agent is told: how to boot, through a file in the initramfs, and then its job.

use std::ffi::OsString;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use super::ProtocolError;

/// The initramfs folder for all that vmprof adds. It collides with nothing in a user's initrd.
pub const INITRAMFS_DIR: &str = "/.vmprof";
/// Where the initramfs holds the agent: the value of `rdinit=`.
pub const AGENT_PATH: &str = "/.vmprof/init";
/// Where the initramfs holds [`Config::to_bytes`].
pub const CONFIG_PATH: &str = "/.vmprof/config";
/// The read-only entry of [`Share::Writable`] that holds the kernel's modules.
pub const MODULES_ENTRY: &str = "modules";

/// The exit status for a failure of vmprof or of the guest's kernel.
pub const FAILURE: u8 = 125;

/// The search path of a command whose environment has none.
pub const STANDARD_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// One of the guest's virtio-fs devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// The read-only root tree.
    Root,
    /// Its top folder holds each `--rw` folder, named by its index in [`Job::writable`], and
    /// [`MODULES_ENTRY`].
    Writable,
}

impl Share {
    pub const ALL: [Self; 2] = [Self::Root, Self::Writable];

    /// The name by which the guest mounts it.
    pub fn tag(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::Writable => "rw",
        }
    }
}

/// All that the agent needs to bring the guest up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    /// Paths in the initramfs of uncompressed modules, in load order.
    pub load_modules: Vec<String>,
    pub role: Role,
}

/// What makes one start of a guest differ from another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The wall clock, since the Unix epoch. The VM has no real-time clock.
    pub wall_clock_ns: u64,
    /// Credited to the kernel's generator. The VM has no random device.
    pub random_seed: [u8; 32],
}

impl Config {
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("plain data serialises into a vector")
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ProtocolError> {
        Ok(postcard::from_bytes(bytes)?)
    }
}

/// What the agent does once the modules are loaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Stay PID 1, and wait for [`ToAgent::Job`](super::ToAgent::Job).
    Run {
        /// Modules to load only then: a disk's driver reads the disk.
        job_modules: Vec<String>,
    },
    /// Become the `/init` of the user's initrd, which shares the initramfs.
    InitrdShim { origin: Origin },
    /// Mount this device as the root and become its init. `root=`, `rootfstype=`, `rootflags=`,
    /// `ro` and `init=` on the kernel's command line are honoured.
    DiskShim { device: String, origin: Origin },
}

/// A command and the system it runs in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    /// Where the command starts. Under a root of the user's own that lacks it, `/`.
    pub directory: OsString,
    pub user: User,
    pub umask: u32,
    pub hostname: String,
    pub root: Root,
    /// Where each folder of [`Share::Writable`] is mounted, parents first.
    pub writable: Vec<OsString>,
    /// Whether that share has a [`MODULES_ENTRY`].
    pub has_modules: bool,
    /// The `--disk` devices, which the command's user may read and write.
    pub disks: Vec<Disk>,
    pub network: Option<Network>,
    /// Ask the host for the time, since [`Origin::wall_clock_ns`] has aged on its way.
    pub follow_host_clock: bool,
    pub stdio: Stdio,
    pub reports: Reports,
    /// Whether the guest has a virtual PMU, for which perf needs two settings changed.
    pub pmu: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    /// Such as `/dev/vda`.
    pub device: String,
    /// Where to mount its file system before the command starts.
    pub mount_point: Option<OsString>,
}

/// How to set the guest's network device up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub address: Ipv4Addr,
    pub netmask: Ipv4Addr,
    /// `None` for a guest that may only answer.
    pub outside: Option<Outside>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outside {
    pub gateway: Ipv4Addr,
    /// The gateway's.
    pub host_name: String,
    /// The text of `resolv.conf`.
    pub resolver: String,
}

/// Whom the command runs as.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum User {
    #[default]
    Root,
    /// Already looked up by the host.
    Known(Account),
    /// `USER[:GROUP]`, by name or number, to look up in the guest's root.
    Named(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub name: String,
    pub home: OsString,
}

impl Account {
    /// The account of a uid that no password file lists.
    pub fn unlisted(uid: u32) -> Self {
        Self {
            uid,
            gid: uid,
            groups: Vec::new(),
            name: uid.to_string(),
            home: "/".into(),
        }
    }
}

/// The two halves of `USER[:GROUP]`.
#[derive(Clone, Copy, Debug)]
pub struct UserSpec<'a> {
    pub user: &'a str,
    pub group: Option<&'a str>,
}

impl<'a> UserSpec<'a> {
    pub fn parse(spec: &'a str) -> Self {
        let (user, group) = spec.split_once(':').unwrap_or((spec, ""));
        Self {
            user,
            group: Some(group).filter(|group| !group.is_empty()),
        }
    }
}

/// The guest's root file system.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Root {
    /// The host's own tree, from [`Share::Root`], under an overlay.
    #[default]
    Host,
    /// A folder of the user's, likewise.
    Folder,
    /// A block device such as `/dev/vda`, mounted writable.
    Disk { device: String },
}

/// How the command's three standard streams are made. The default is three pipes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stdio {
    pub terminal: Option<Terminal>,
    /// Stderr shares stdout's pipe or terminal, which keeps the order of their writes.
    pub stderr_joins_stdout: bool,
}

/// A pseudo-terminal on the command's stdout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terminal {
    pub size: WindowSize,
    /// It is stdin and the controlling terminal too, and the host's terminal is in raw mode.
    pub interactive: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// What the agent reports beside stdio, marks and the exit status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reports {
    /// Send [`FromAgent::Tasks`](super::FromAgent::Tasks) and
    /// [`FromAgent::JitSymbols`](super::FromAgent::JitSymbols).
    pub timeline: bool,
    /// Send [`FromAgent::Switches`](super::FromAgent::Switches).
    pub switches: bool,
    /// Send [`FromAgent::Counters`](super::FromAgent::Counters).
    pub counters: Option<Counting>,
    pub prompt_marks: PromptMarks,
}

/// The marks of regions that the host wants at once, so as to read its counts at them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PromptMarks {
    #[default]
    None,
    OfWritersThatWait,
    /// On one vCPU every writer waits, since the agent comes first.
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counting {
    /// Report at this interval from the command's start, as well as at its end.
    pub interval_ns: Option<u64>,
    /// Events to count for the command and each of its descendants. If there are any, the agent
    /// sends [`FromAgent::ProcessCounts`](super::FromAgent::ProcessCounts).
    pub per_process: Vec<PerfEvent>,
}

/// An event of the guest's perf, as in `perf_event_attr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerfEvent {
    /// `PERF_TYPE_*`.
    pub kind: u32,
    pub config: u64,
    pub exclude_user: bool,
    pub exclude_kernel: bool,
}

impl PerfEvent {
    pub const CYCLES: Self = Self::new(0, 0);
    pub const PAGE_FAULTS: Self = Self::new(1, 2);
    pub const CONTEXT_SWITCHES: Self = Self::new(1, 3);

    /// The event in both user and kernel mode.
    pub const fn new(kind: u32, config: u64) -> Self {
        Self {
            kind,
            config,
            exclude_user: false,
            exclude_kernel: false,
        }
    }
}
