//! The options that describe the guest and its command.

use std::convert::Infallible;
use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, value_parser};
use images::KernelSpec;

use super::units;
use crate::host::HostChoice;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Guest")]
pub struct VmOptions {
    /// A bzImage, a vmlinux, a build tree, a series such as 6.1, or an exact version [default: 6.12]
    #[arg(long, value_name = "K")]
    pub kernel: Option<KernelSpec>,

    /// More arguments for the kernel
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    pub append: Vec<String>,

    /// The kernel's modules, installed or in a build tree
    #[arg(long, value_name = "DIR")]
    pub modules: Option<PathBuf>,

    /// Let the bzImage unpack itself: slower, but with KASLR, and five-level paging where offered
    #[arg(long)]
    pub kaslr: bool,

    /// The number of vCPUs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=254))]
    pub vcpus: u8,

    /// The guest's memory, which also holds every file that it writes outside --rw and --disk
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = units::size)]
    pub memory: u64,

    /// A folder whose changes reach the host
    #[arg(long, value_name = "DIR")]
    pub rw: Vec<PathBuf>,

    /// A variable for the command
    #[arg(long, value_name = "K=V")]
    pub env: Vec<OsString>,

    /// The command's user, as NAME or NAME:GROUP [default: root]
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,

    /// Another root file system: a folder or an ext4 image, which is left unchanged
    #[arg(long, value_name = "DIR|IMAGE")]
    pub root: Option<PathBuf>,

    /// A raw disk, from /dev/vda on. Writes are discarded without `persist`
    #[arg(long, value_name = "FILE[,persist]")]
    pub disk: Vec<DiskOption>,

    /// Where the guest runs
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub host: HostChoice,

    /// The same run every time: emulated, timed in instructions, with a fixed environment
    #[arg(long)]
    pub deterministic: bool,

    /// Offer the guest a virtual PMU [default: on, unless --no-agent]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub pmu: Option<bool>,

    /// Stop the command after this long, print every stack, and exit with status 124
    #[arg(long, value_name = "T", value_parser = units::duration)]
    pub timeout: Option<Duration>,

    /// Stop the command after this long, and exit with status 0
    #[arg(long, value_name = "T", value_parser = units::duration)]
    pub duration: Option<Duration>,

    /// Keep the kernel's console in this file
    #[arg(long, value_name = "FILE")]
    pub console: Option<PathBuf>,

    /// Boot the init of --initrd or of the first --disk. Stdio is the console
    #[arg(long, conflicts_with_all = ["command", "rw", "env", "user"])]
    pub no_agent: bool,

    /// The initramfs for --no-agent
    #[arg(long, value_name = "FILE")]
    pub initrd: Option<PathBuf>,

    /// The command to run in the guest
    #[arg(trailing_var_arg = true, required_unless_present = "no_agent", help_heading = None::<&str>)]
    pub command: Vec<OsString>,
}

impl VmOptions {
    pub fn offers_pmu(&self) -> bool {
        self.pmu.unwrap_or(!self.no_agent)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskOption {
    pub path: PathBuf,
    pub persist: bool,
}

impl FromStr for DiskOption {
    type Err = Infallible;

    /// Any other comma belongs to the file's name.
    fn from_str(text: &str) -> Result<Self, Infallible> {
        let persistent = text
            .rsplit_once(',')
            .filter(|(_, flag)| flag.trim().eq_ignore_ascii_case("persist"));
        let path = persistent.map_or(text, |(path, _)| path).into();
        Ok(Self {
            path,
            persist: persistent.is_some(),
        })
    }
}
