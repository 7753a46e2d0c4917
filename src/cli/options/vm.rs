//! The options that describe the guest and its command.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use images::KernelSpec;
use network::Publication;
use profile::Clock;

use super::counters::PmuOptions;
use super::host::{self, HostOption};
use crate::backend::{self, Backend};
use crate::config::{AttachConfig, DiskOption, Measurement, RunConfig};
use crate::events::Event;
use crate::units;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Guest")]
pub struct VmOptions {
    /// A bzImage, a vmlinux, a build tree, a series such as 6.1, or an exact version [default: 6.12]
    #[arg(long, value_name = "K")]
    kernel: Option<KernelSpec>,

    /// The types of a kernel that has no BTF: a file of BTF, or one with DWARF
    #[arg(long, value_name = "FILE")]
    btf: Option<PathBuf>,

    /// More arguments for the kernel
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    append: Vec<String>,

    /// The kernel's modules, installed or in a build tree
    #[arg(long, value_name = "DIR")]
    modules: Option<PathBuf>,

    /// Let the bzImage unpack itself: slower, but with KASLR, and five-level paging where offered
    #[arg(long)]
    kaslr: bool,

    /// The number of vCPUs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=254))]
    vcpus: u8,

    /// The guest's memory, which also holds every file that it writes outside --rw and --disk
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = units::size)]
    memory: u64,

    /// A folder whose changes reach the host
    #[arg(long, value_name = "DIR")]
    rw: Vec<PathBuf>,

    /// A file or folder of the host's that the guest does not see
    #[arg(long, value_name = "PATH")]
    hide: Vec<PathBuf>,

    /// A store of keys that the guest sees although --net would hide it
    #[arg(long, value_name = "PATH")]
    unhide: Vec<PathBuf>,

    /// Pass a port of the host on to the guest. The address is 127.0.0.1 by default; host port 0 takes a free one
    #[arg(long, value_name = "[ADDRESS:]HOST_PORT:GUEST_PORT[/udp]")]
    publish: Vec<Publication>,

    /// Let the guest connect out, and to the host as host.vmprof.internal. This hides the usual stores of keys
    #[arg(long)]
    net: bool,

    /// A variable for the command
    #[arg(long, value_name = "K=V")]
    env: Vec<OsString>,

    /// The command's user, as NAME or NAME:GROUP [default: root]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

    /// Another root file system: a folder or an ext4 image, which is left unchanged
    #[arg(long, value_name = "DIR|IMAGE")]
    root: Option<PathBuf>,

    /// A raw disk, from /dev/vda on. Writes are discarded without `persist`; `mount` mounts it for the command
    #[arg(long, value_name = "FILE[,persist][,mount=DIR]")]
    disk: Vec<DiskOption>,

    /// Where the guest runs
    #[arg(long, value_parser = host::hosts(), default_value = "auto", ignore_case = true)]
    host: HostOption,

    /// The emulated host's clock [default: instructions]
    #[arg(long, value_parser = host::clocks(), ignore_case = true)]
    clock: Option<Clock>,

    /// Boot the emulated host, and use no snapshot
    #[arg(long)]
    cold: bool,

    /// Run the engine and QEMU without seccomp and Landlock
    #[arg(long)]
    no_sandbox: bool,

    /// The same run every time: emulated, timed in instructions, with a fixed environment
    #[arg(long)]
    deterministic: bool,

    /// The randomness of a --deterministic run [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    #[command(flatten)]
    pmu: PmuOptions,

    /// Stop the command after this much real time, print every stack, and exit with status 124
    #[arg(long, value_name = "T", value_parser = units::duration)]
    timeout: Option<Duration>,

    /// Stop the command after this long on the guest's clock, and exit with status 0
    #[arg(long, value_name = "T", value_parser = units::duration)]
    duration: Option<Duration>,

    /// Keep the kernel's console in this file
    #[arg(long, value_name = "FILE")]
    console: Option<PathBuf>,

    /// Boot the init of --initrd or of the first --disk. Stdio is the console
    #[arg(long, conflicts_with_all = ["command", "rw", "hide", "unhide", "env", "user"])]
    no_agent: bool,

    /// The initramfs for --no-agent
    #[arg(long, value_name = "FILE")]
    initrd: Option<PathBuf>,

    /// The command to run in the guest
    #[arg(trailing_var_arg = true, required_unless_present = "no_agent", help_heading = None::<&str>)]
    command: Vec<OsString>,
}

impl VmOptions {
    /// The options that mean something for a guest that is running already.
    pub const OF_ANY_GUEST: [&str; 4] = ["kernel", "btf", "disk", "duration"];

    pub fn attached_to(self, pid: i32) -> AttachConfig {
        AttachConfig {
            pid,
            kernel: self.kernel,
            btf: self.btf,
            disks: self.disk.into_iter().map(|disk| disk.path).collect(),
            duration: self.duration,
            shows_progress: false,
        }
    }

    /// A run that measures nothing yet, and a backend that can count `events`.
    pub fn configure(self, events: &[Event]) -> Result<(RunConfig, Box<dyn Backend>)> {
        ensure!(
            self.deterministic || self.seed.is_none(),
            "--seed sets the randomness of a deterministic run; add --deterministic"
        );
        ensure!(
            !self.deterministic || !self.net && self.publish.is_empty(),
            "a run with a network cannot repeat; leave out --deterministic, or --publish and --net"
        );
        let host = host::resolve(self.host, self.clock, self.deterministic)?;
        let (pmu, task_clock_cycles) = self.pmu.resolve(!self.no_agent)?;
        let config = RunConfig {
            host,
            clock: self.clock.unwrap_or(Clock::Instructions),
            kernel: self.kernel.unwrap_or_default(),
            btf: self.btf,
            pmu,
            task_clock_cycles,
            simulate: self.pmu.simulate,
            cache: self.pmu.cache,
            cold: self.cold,
            seed: self.deterministic.then(|| self.seed.unwrap_or(1)),
            append: self.append,
            modules: self.modules,
            kaslr: self.kaslr,
            vcpus: self.vcpus,
            memory: self.memory,
            root: self.root,
            rw: self.rw,
            hide: self.hide,
            unhide: self.unhide,
            disk: self.disk,
            publish: self.publish,
            net: self.net,
            no_sandbox: self.no_sandbox,
            console: self.console,
            no_agent: self.no_agent,
            initrd: self.initrd,
            command: self.command,
            env: self.env,
            user: self.user,
            timeout: self.timeout,
            duration: self.duration,
            measurement: Measurement::default(),
        };
        let events: Vec<_> = events.iter().filter_map(Event::on_host).cloned().collect();
        let backend = backend::choose(&config, &events)?;
        Ok((config, backend))
    }
}
