//! The options that describe the guest and its command.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use agent::protocol::Disk;
use clap::builder::BoolishValueParser;
use clap::{Args, value_parser};
use images::KernelSpec;

use super::units;
use crate::host::{ClockChoice, HostChoice};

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

    /// A raw disk, from /dev/vda on. Writes are discarded without `persist`; `mount` mounts it for the command
    #[arg(long, value_name = "FILE[,persist][,mount=DIR]")]
    pub disk: Vec<DiskOption>,

    /// Where the guest runs
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub host: HostChoice,

    /// The emulated host's clock [default: instructions]
    #[arg(long, value_enum, ignore_case = true)]
    pub clock: Option<ClockChoice>,

    /// Boot the emulated host, and use no snapshot
    #[arg(long)]
    pub cold: bool,

    /// The same run every time: emulated, timed in instructions, with a fixed environment
    #[arg(long)]
    pub deterministic: bool,

    /// Offer the guest a virtual PMU [default: on, unless --no-agent]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub pmu: Option<bool>,

    /// Stop the command after this much real time, print every stack, and exit with status 124
    #[arg(long, value_name = "T", value_parser = units::duration)]
    pub timeout: Option<Duration>,

    /// Stop the command after this long on the guest's clock, and exit with status 0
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

    /// Each `--disk` as the guest knows it.
    pub fn guest_disks(&self) -> Vec<Disk> {
        let disk = |(letter, option): (char, &DiskOption)| Disk {
            device: format!("/dev/vd{letter}"),
            mount_point: option.mount_point.clone().map(Into::into),
        };
        ('a'..='z').zip(&self.disk).map(disk).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DiskOption {
    pub path: PathBuf,
    pub persist: bool,
    pub mount_point: Option<PathBuf>,
}

impl FromStr for DiskOption {
    type Err = &'static str;

    /// Any comma that starts no setting belongs to the file's name.
    fn from_str(mut text: &str) -> Result<Self, Self::Err> {
        let mut disk = Self::default();
        while let Some((rest, setting)) = text.rsplit_once(',') {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            match (name.trim().to_ascii_lowercase().as_str(), value) {
                ("persist", "") => disk.persist = true,
                ("mount", "/") => return Err("give an image for the root to --root"),
                ("mount", folder) if folder.starts_with('/') => {
                    disk.mount_point = Some(folder.into())
                }
                ("mount", _) => return Err("mount= needs an absolute path, as in mount=/data"),
                _ => break,
            }
            text = rest;
        }
        Ok(Self {
            path: text.into(),
            ..disk
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disks_settings_come_in_any_order_and_its_name_may_hold_commas() {
        let disk = |path: &str, persist, mount_point: Option<&str>| {
            Ok(DiskOption {
                path: path.into(),
                persist,
                mount_point: mount_point.map(Into::into),
            })
        };
        assert_eq!("a,b.img".parse(), disk("a,b.img", false, None));
        assert_eq!("a,b.img, Persist".parse(), disk("a,b.img", true, None));
        assert_eq!(
            "a,mount=/my data,persist".parse(),
            disk("a", true, Some("/my data"))
        );
        assert_eq!("a,persist,mount=/x".parse(), disk("a", true, Some("/x")));
        for text in ["a,mount", "a,mount=data", "a,mount=/"] {
            assert!(text.parse::<DiskOption>().is_err(), "{text}");
        }
    }
}
