//! `vmprof attach`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use images::KernelSpec;
use indicatif::HumanBytes;
use nix::unistd::User;
use profile::text::{command_line, counted, fit};

use super::names::NameSources;
use super::options::{SamplingOptions, hide_what_needs_own_guest};
use super::stdout::print;
use super::written::{add_late_names, say_what_is_in, summarize};
use crate::collect::{OutputPath, Rotation};
use crate::config::AttachConfig;
use crate::messages::{printable, say};
use crate::session::{Attached, Finished};
use crate::units;

/// Recordings are named after the second in which they began.
const LEAST_INTERVAL: Duration = Duration::from_secs(1);
const COMMAND_COLUMNS: usize = 120;

/// Profile a VM that is already running, under any VMM that uses KVM
#[derive(Args)]
#[command(mut_args = hide_what_needs_own_guest)]
#[command(after_help = "Examples:
  vmprof attach
  sudo vmprof attach 1234 --guest-user --duration 30s
  sudo vmprof attach 1234 --guest-user -F 99 --rotate 1m -o /var/lib/profiles/web
  sudo vmprof attach 1234 --dump")]
pub struct Attach {
    /// The VMM's process. Without one, the running VMs are listed
    #[arg(value_parser = value_parser!(i32).range(1..))]
    pid: Option<i32>,

    /// The recording. An earlier file is kept as FILE.old
    #[arg(
        short,
        long,
        value_name = "FILE",
        default_value = "vmprof.data",
        requires = "pid"
    )]
    output: PathBuf,

    /// Stop after this long [default: at Ctrl-C]
    #[arg(long, value_name = "T", value_parser = units::duration, requires = "pid")]
    duration: Option<Duration>,

    /// Close a whole recording at each interval, as FILE.TIME
    #[arg(long, value_name = "T", value_parser = units::duration, requires = "pid")]
    rotate: Option<Duration>,

    /// Print every task's stack once, and record nothing
    #[arg(long, requires = "pid", conflicts_with_all = ["output", "duration", "rotate"])]
    dump: bool,

    /// The guest's vmlinux, for what its memory lacks: symbols, types or source lines
    #[arg(long, value_name = "K")]
    kernel: Option<KernelSpec>,

    /// The types of a kernel that has no BTF: a file of BTF, or one with DWARF
    #[arg(long, value_name = "FILE")]
    btf: Option<PathBuf>,

    /// A raw image with the guest's programs, on ext4. Those that the VMM has open are read anyway
    #[arg(long, value_name = "FILE")]
    disk: Vec<PathBuf>,

    #[command(flatten)]
    sampling: SamplingOptions,
}

pub fn attach_to(config: &AttachConfig, sampling: &SamplingOptions) -> Result<Attached> {
    let measure = |vcpus| sampling.measurement_from_outside(vcpus);
    Attached::prepare(config, measure, NameSources::servers())
}

impl Attach {
    pub fn run(self) -> Result<ExitCode> {
        let Some(pid) = self.pid else {
            return list();
        };
        let config = AttachConfig {
            pid,
            kernel: self.kernel,
            btf: self.btf,
            disks: self.disk,
            duration: self.duration,
            shows_progress: true,
        };
        if self.dump {
            return print(&attach_to(&config, &self.sampling)?.dump()?);
        }
        let output = OutputPath::check(&self.output, Some(pid.to_string().as_ref()))?;
        let attach = || attach_to(&config, &self.sampling);
        let finished = match self.rotate {
            None => record(attach()?, &output)?,
            Some(interval) => {
                ensure!(interval >= LEAST_INTERVAL, "--rotate takes 1s or more");
                ensure!(
                    !output.is_special(),
                    "--rotate makes files beside that of -o; name a regular one"
                );
                rotate(attach()?, output, interval)?
            }
        };
        finished.failure.map_or(Ok(ExitCode::SUCCESS), Err)
    }
}

fn record(attached: Attached, output: &OutputPath) -> Result<Finished> {
    let mut writer = attached.writer(output.create()?, output.0.display().to_string())?;
    let finished = attached.run(&mut writer)?;
    finished.reason.into_iter().for_each(say);
    writer.warnings().for_each(|warning| say(&warning));
    writer.finish(finished.outcome.clone())?;
    add_late_names(&output.0);
    let advice = "nothing was sampled; if the guest was idle, --wall shows what it waits for";
    summarize(&output.0, finished.failure.is_some(), false, advice);
    Ok(finished)
}

fn rotate(attached: Attached, output: OutputPath, interval: Duration) -> Result<Finished> {
    let (status_line, mut said) = (attached.status_line(), Vec::new());
    let closing = |path: &Path, name: &Path, mut warnings: Vec<String>| {
        status_line.suspend(|| {
            warnings
                .iter()
                .filter(|it| !said.contains(*it))
                .for_each(|it| say(it));
            std::mem::swap(&mut said, &mut warnings);
            add_late_names(path);
            say_what_is_in(path, name);
        });
    };
    let (facts, roots) = (attached.facts.clone(), attached.debug_roots());
    let mut rotation = Rotation::new(output.0, interval, facts, roots, closing);
    let finished = attached.run(&mut rotation)?;
    finished.reason.into_iter().for_each(say);
    rotation.close(finished.outcome.clone())?;
    Ok(finished)
}

fn list() -> Result<ExitCode> {
    let listing = ::attach::running_vms()?;
    let row = |cells: [&str; 5]| {
        let [pid, user, vcpus, resident, command] = cells;
        format!("{pid:>8}  {user:<12}  {vcpus:>5}  {resident:>10}  {command}\n")
    };
    let mut text = row(["Pid", "User", "vCPUs", "Resident", "Command"]);
    for vm in &listing.vms {
        let user = User::from_uid(vm.uid.into()).ok().flatten();
        text += &row([
            &vm.pid.to_string(),
            &user.map_or_else(|| vm.uid.to_string(), |it| it.name),
            &vm.vcpus.to_string(),
            &HumanBytes(vm.resident_bytes).to_string(),
            &fit(&printable(&command_line(&vm.command)), COMMAND_COLUMNS),
        ]);
    }
    match listing.vms.is_empty() {
        true => say("found no process that runs a KVM guest"),
        false => drop(print(&text)?),
    }
    if listing.hidden > 0 {
        let hidden = counted(listing.hidden as u64, "process");
        say(&format!(
            "you may not look into {hidden}; root would see every VM"
        ));
    }
    Ok(ExitCode::SUCCESS)
}
