//! Serves the guest's devices and its agent.
//!
//! In a deterministic run, every answer must depend only on the calls before it and on the run's
//! inputs: never on how fast another thread happened to be.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use agent::protocol::{Death, FromAgent, Job, Origin, Share, ToAgent};
use anyhow::{Context, Result};
use file_server::FileServer;
use images::{Cache, Driver, Kernel};
use indicatif::ProgressBar;
use parking_lot::Mutex;
use protocol::NetworkCard;
use protocol::calls::{ExchangeFrames, FramesForGuest};
use sha2::{Digest, Sha256};

use super::agent_link::AgentLink;
use super::boot::{self, Boot, DISK_DRIVER};
use super::console::Console;
use super::disk::Disk;
use super::drives::check_combinations;
use super::networking::Networking;
use super::plan::Plan;
use super::streams::{self, Workload};
use crate::config::RunConfig;
use crate::limits;
use crate::messages::printable;

/// How the guest's host behaves, as far as that changes what the guest is given.
pub struct HostTraits {
    pub slow_exits: bool,
    pub clock_lags: bool,
    pub cpu_is_emulated: bool,
}

/// Each part has its own lock, so that one vCPU's disk does not hold up another's files.
pub struct Services {
    pub kernel: Kernel,
    pub boot: Boot,
    pub files: Option<Arc<FileServer>>,
    /// The guest's paths of the folders that it can change.
    pub writable: Vec<PathBuf>,
    /// Of every disk, that of a root image too.
    pub disk_paths: Vec<PathBuf>,
    pub console: Mutex<Console>,
    pub agent: Mutex<AgentLink>,
    /// Lines for the user, once the guest starts.
    pub notices: Vec<String>,
    disks: Vec<Mutex<Disk>>,
    networking: Option<Networking>,
    cpu_is_emulated: bool,
    has_told_of_limit: AtomicBool,
    /// In a deterministic run, a digest of the agent's job and of what was read from the disks.
    inputs: Option<([u8; 32], Mutex<Sha256>)>,
}

impl Services {
    /// Checks the options, quick checks first. `status_line` is shown until the command writes.
    pub fn prepare(
        config: &RunConfig,
        host: HostTraits,
        status_line: ProgressBar,
    ) -> Result<(Self, Cache)> {
        let disk_options = check_combinations(config)?;
        let networking = config.has_network().then(|| Networking::new(config));
        let networking = networking.transpose()?;
        let cache = Cache::open()?;
        let open = |option| Disk::open(option, cache.dir()).map(Mutex::new);
        let disks = disk_options.iter().map(open).collect::<Result<Vec<_>>>()?;
        let console_is_stdout = config.no_agent && config.measurement.capture.is_none();
        let console = Console::new(config.console.as_deref(), console_is_stdout)?;
        let kernel = cache.kernel(&config.kernel, config.modules.as_deref())?;
        tracing::info!(release = kernel.release, path = ?kernel.image, "found the guest's kernel");
        let plan = (!config.no_agent).then(|| Plan::of(config, &kernel));
        let mut plan = plan.transpose()?;
        let mut notices = Vec::from_iter(networking.iter().flat_map(|it| it.notices.clone()));
        if let Some(plan) = &mut plan {
            plan.job.network = networking.as_ref().map(|it| it.for_agent.clone());
            notices.extend(plan.notice.take());
        }
        let (job, grants) = plan.map(|it| (it.job, it.files)).unzip();
        let origin = boot::origin(config.seed)?;
        let boot = Boot::new(config, &kernel, origin, !disks.is_empty(), host.slow_exits)?;

        let writable = grants.iter().flat_map(|grants| &grants.writable);
        let writable = writable.map(|folder| folder.guest.clone()).collect();
        let files = grants.map(FileServer::new).transpose()?;
        if let Some(files) = files.as_ref().filter(|_| host.clock_lags) {
            files.follow_lagging_clock();
        }
        let job_digest = Sha256::digest(postcard::to_stdvec(&(&job, config.seed))?).into();
        let services = Self {
            kernel,
            boot,
            files: files.map(Arc::new),
            writable,
            disk_paths: disk_options.into_iter().map(|option| option.path).collect(),
            console: Mutex::new(console),
            agent: Mutex::new(agent_link(config, job, origin, status_line)?),
            notices,
            disks,
            networking,
            cpu_is_emulated: host.cpu_is_emulated,
            has_told_of_limit: false.into(),
            inputs: (config.is_deterministic()).then(|| (job_digest, Mutex::default())),
        };
        Ok((services, cache))
    }

    /// The tag of each virtio-fs device, in the order that [`Self::fuse`] numbers them.
    pub fn share_tags(&self) -> Vec<String> {
        let shares = self.files.iter().flat_map(|_| Share::ALL);
        shares.map(|share| share.tag().into()).collect()
    }

    pub fn disk_bytes(&self) -> Vec<u64> {
        self.disks.iter().map(|disk| disk.lock().bytes()).collect()
    }

    /// A driver that is built in does so.
    pub fn reads_disks_while_booting(&self) -> bool {
        !self.disks.is_empty() && self.kernel.driver(DISK_DRIVER) == Driver::BuiltIn
    }

    pub fn read_kernel(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        Ok(self.boot.kernel.read_exact_at(into, offset)?)
    }

    pub fn read_initramfs(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let rest = self.boot.initramfs.get(usize::try_from(offset)?..);
        Ok(io::Read::read_exact(&mut rest.unwrap_or_default(), into)?)
    }

    pub fn read_disk(&self, index: usize, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.disk(index)?.lock().read(offset, into)?;
        if let Some((_, read)) = &self.inputs {
            read.lock().update(into);
        }
        Ok(())
    }

    pub fn write_disk(&self, index: usize, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let written = self.disk(index)?.lock().write(offset, bytes);
        written.inspect_err(|error| self.tell_if_limited("writing to a disk", error))
    }

    pub fn flush_disk(&self, index: usize) -> io::Result<()> {
        self.disk(index)?.lock().flush()
    }

    fn disk(&self, index: usize) -> io::Result<&Mutex<Disk>> {
        Ok(self.disks.get(index).ok_or(io::ErrorKind::NotFound)?)
    }

    pub fn network_card(&self) -> Option<NetworkCard> {
        self.networking.as_ref().map(|_| Networking::CARD)
    }

    /// It gets a byte when frames wait for the guest.
    pub fn network_bell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.networking.as_ref()?.network.bell().as_fd())
    }

    /// Not before the job, or a client's first packet could end up in a snapshot.
    pub fn start_network(&self) {
        self.networking.iter().for_each(|it| it.network.start());
    }

    pub fn exchange_frames(&self, call: ExchangeFrames) -> Result<FramesForGuest<'static>> {
        (self.networking.as_ref().context("there is no network")?).exchange(call)
    }

    pub fn tell_of_network(&self) {
        for notice in self
            .networking
            .iter()
            .flat_map(|it| it.network.take_notices())
        {
            self.say(&notice.to_string());
        }
    }

    pub fn fuse(&self, share: usize, time_ns: u64, request: &[u8]) -> Result<Vec<u8>> {
        let found = self.files.as_ref().zip(Share::ALL.get(share));
        let ((files, &share), mut reply) = (found.context("no such share")?, Vec::new());
        files.set_engine_time(time_ns);
        files.handle(share, request, &mut reply);
        if let Some(error) = files.limit_reached() {
            self.tell_if_limited("serving a file", &error);
        }
        Ok(reply)
    }

    /// The guest gets such an error, but cannot know that the limit is on the host.
    fn tell_if_limited(&self, work: &str, error: &io::Error) {
        if !self.has_told_of_limit.load(Relaxed)
            && let Some(advice) = limits::advice(&error.to_string())
        {
            self.has_told_of_limit.store(true, Relaxed);
            self.say(&format!("{work} failed: {error}; {advice}"));
        }
    }

    fn tell_of_death(&self, cause: Death, name: &str) {
        let name = printable(name);
        match cause {
            Death::OutOfMemory => self.say(&format!(
                "\"{name}\" is gone, since the guest ran out of memory and killed a process: raise --memory"
            )),
            Death::IllegalInstruction if self.cpu_is_emulated => self.say(&format!(
                "\"{name}\" died of an illegal instruction, and the emulated CPU lacks AVX-512 and AMX; if it \
                 was built with -march=native or target-cpu=native, build it for x86-64-v3"
            )),
            Death::IllegalInstruction => {}
        }
    }

    /// Serves the command's streams, and returns the agent's other messages in `bytes`.
    pub fn hear_agent(&self, bytes: &[u8], arrival_ns: u64) -> Result<Vec<FromAgent>> {
        let news = self.agent.lock().receive(bytes, arrival_ns)?;
        for message in &news {
            match (message, &self.files) {
                (FromAgent::BootTimeWanted { .. }, Some(files)) => {
                    files.guest_clock_is_set(arrival_ns)
                }
                (FromAgent::Died { cause, name }, _) => self.tell_of_death(*cause, name),
                _ => {}
            }
        }
        Ok(news)
    }

    /// Prints a line of vmprof's own, in order with the command's output.
    pub fn say(&self, line: &str) {
        self.agent.lock().say(line);
    }

    /// Waits for the last output, unless the engine was `abandoned`, restores the terminal, and ends the network.
    /// Also gives, for a deterministic run, a SHA-256 of all that the guest was given and has read.
    pub fn finish(&self, abandoned: bool) -> (Result<()>, Option<[u8; 32]>) {
        // An abandoned engine may be stuck in a read or a write of the command's streams.
        let agent = if abandoned {
            self.agent.try_lock()
        } else {
            Some(self.agent.lock())
        };
        let workload = agent.and_then(|mut agent| agent.workload.take());
        let stdin_digest = workload.as_ref().and_then(Workload::stdin_digest);
        let written = (workload.filter(|_| !abandoned)).map_or(Ok(()), Workload::finish);
        let passed_on = self
            .networking
            .as_ref()
            .map_or(Ok(()), |it| it.network.finish());
        let digest = self.inputs.as_ref().map(|(job, disks)| {
            let files = self.files.as_ref().and_then(|files| files.inputs_digest());
            Sha256::new_with_prefix(&self.boot.initramfs)
                .chain_update(&self.boot.command_line)
                .chain_update(job)
                .chain_update(disks.lock().clone().finalize())
                .chain_update(files.unwrap_or_default())
                .chain_update(stdin_digest.unwrap_or_default())
                .finalize()
                .into()
        });
        (
            written
                .map_err(Into::into)
                .and(passed_on.map_err(Into::into)),
            digest,
        )
    }
}

fn agent_link(
    config: &RunConfig,
    job: Option<Job>,
    origin: Origin,
    status_line: ProgressBar,
) -> Result<AgentLink> {
    let workload = Workload::start(&streams::Options {
        stdio: job.as_ref().map(|job| job.stdio).unwrap_or_default(),
        deterministic: config.is_deterministic(),
        capture: config.measurement.capture.clone(),
    })?;
    let job = job.map(|job| ToAgent::Job(Box::new(job), origin));
    let mut link = AgentLink::new(workload, job, status_line);
    if config.no_agent {
        link.request_typing()?;
    }
    Ok(link)
}
