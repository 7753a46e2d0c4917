//! All that the user has asked of one run, as plain data.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use agent::protocol::{Reports, Stream};
use images::KernelSpec;
use network::Publication;
use pmu::Period;
use profile::{Clock, Host};
use protocol::{CounterSpec, PmuOffer};
use sampler::Sampling;
use simulator::Geometry;

use crate::events::Event;

/// The fields are named after the options, whose help describes them.
#[derive(Clone)]
pub struct RunConfig {
    /// `None` for hardware KVM if it is usable, and else the emulated host.
    pub host: Option<Host>,
    /// That of an emulated host.
    pub clock: Clock,
    pub cold: bool,
    /// Only a deterministic run has one.
    pub seed: Option<u64>,
    pub kernel: KernelSpec,
    pub btf: Option<PathBuf>,
    pub append: Vec<String>,
    pub modules: Option<PathBuf>,
    pub kaslr: bool,
    pub vcpus: u8,
    pub memory: u64,
    pub pmu: PmuOffer,
    pub task_clock_cycles: bool,
    pub simulate: bool,
    pub cache: Option<Geometry>,
    pub root: Option<PathBuf>,
    pub rw: Vec<PathBuf>,
    pub hide: Vec<PathBuf>,
    pub unhide: Vec<PathBuf>,
    pub disk: Vec<DiskOption>,
    pub publish: Vec<Publication>,
    pub net: bool,
    pub no_sandbox: bool,
    pub console: Option<PathBuf>,
    pub no_agent: bool,
    pub initrd: Option<PathBuf>,
    pub command: Vec<OsString>,
    pub env: Vec<OsString>,
    pub user: Option<String>,
    pub timeout: Option<Duration>,
    pub duration: Option<Duration>,
    pub measurement: Measurement,
}

impl RunConfig {
    pub fn is_deterministic(&self) -> bool {
        self.host == Some(Host::Deterministic)
    }

    pub fn offers_pmu(&self) -> bool {
        self.pmu != PmuOffer::Off
    }

    pub fn has_network(&self) -> bool {
        self.net || !self.publish.is_empty()
    }

    pub fn root_is_image(&self) -> bool {
        self.root.as_ref().is_some_and(|root| !root.is_dir())
    }
}

/// The same, for a guest that is running already.
pub struct AttachConfig {
    pub pid: i32,
    pub kernel: Option<KernelSpec>,
    pub btf: Option<PathBuf>,
    pub disks: Vec<PathBuf>,
    pub duration: Option<Duration>,
    pub shows_progress: bool,
}

/// What a subcommand measures. The default is nothing.
#[derive(Clone, Default)]
pub struct Measurement {
    /// Those that are sampled or counted, in order.
    pub events: Vec<Event>,
    /// Of the kernel's events. Without one they are only counted.
    pub kernel_period: Option<Period>,
    pub wakeups: bool,
    pub sampling: Option<Sampling>,
    pub counters: CounterSpec,
    pub reports: Reports,
    pub from_boot: bool,
    pub delay: Duration,
    pub paused: bool,
    pub symfs: Vec<PathBuf>,
    /// Files that this run writes, which a deterministic guest must not notice.
    pub outputs: Vec<PathBuf>,
    pub capture: Option<Capture>,
}

impl Measurement {
    pub fn hooks_the_kernel(&self) -> bool {
        self.wakeups || (self.events.iter()).any(|event| matches!(event, Event::Kernel(_)))
    }
}

/// Receives the command's output in place of stdout and stderr. It must not block.
pub type Capture = Arc<dyn Fn(Stream, &[u8]) + Send + Sync>;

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
