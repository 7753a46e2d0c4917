//! Checks a run's options, quick checks first, and gathers all that the engine will ask for.

use std::fs::{self, File};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use agent::protocol::{Origin, Role, ToAgent};
use anyhow::{Context, Result, bail, ensure};
use emulated_host::{Clock, Emulator};
use engine::protocol::{Job, Sampling, Spec};
use guest_walker::KernelTables;
use images::{Cache, Driver, Kernel};
use indicatif::{ProgressBar, ProgressStyle};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use profile::DebugRoots;
use sha2::{Digest, Sha256};

use super::agent_link::AgentLink;
use super::boot::{self, Boot, DETERMINISTIC_EPOCH, DISK_DRIVER, KernelFiles};
use super::console::Console;
use super::disk::Disk;
use super::queue::queue;
use super::service::FrontEnd;
use super::supervisor::{Schedule, Supervisor};
use super::{Measurement, Session, nanos, start};
use crate::code::{Catalog, NAMELESS, Places, Symfs, Tables};
use crate::embedded;
use crate::files::{Deterministic, FileServer};
use crate::host::{Host, HostKind};
use crate::options::{DiskOption, VmOptions};
use crate::workload::{self, Plan, Request, RootChoice, Workload};

/// The machine has interrupt pins for these, the agent's port and the two file shares.
const MAX_DISKS: usize = 16;
const POLL_NS: u64 = 10_000_000;
/// Each poll runs on the guest's clock there, and nobody types into such a guest.
const DETERMINISTIC_POLL_NS: u64 = 50_000_000;
/// Comfortably more than it takes to get back into the guest.
const MIN_RUN_NS: u64 = 20_000;

impl Session {
    pub fn prepare(vm: &VmOptions, measurement: Measurement) -> Result<Self> {
        let disk_options = check_combinations(vm)?;
        let host_kind = HostKind::choose(vm)?;
        let vm = &limit_guest_sample_rate(vm, &measurement);
        let cache = Cache::open()?;
        let disks = disk_options
            .iter()
            .map(|option| Disk::open(option, cache.dir()));
        let disks = disks.collect::<Result<Vec<_>>>()?;
        let console = Console::new(
            vm.console.as_deref(),
            vm.no_agent && measurement.capture.is_none(),
        )?;
        let kernel = cache.kernel(
            &vm.kernel.clone().unwrap_or_default(),
            vm.modules.as_deref(),
        )?;
        let plan = (!vm.no_agent)
            .then(|| plan(vm, &measurement, &kernel))
            .transpose()?;
        let origin = boot::origin(vm.deterministic)?;
        let mut boot = Boot::new(vm, &kernel, role(vm, origin), !disks.is_empty())?;
        let mut notices = Vec::new();
        let emulator = emulator(host_kind, vm, &cache, &mut notices)?;
        let clock = emulator.as_ref().map(Emulator::clock);
        if let Some(arguments) = emulator.as_ref().and_then(Emulator::guest_kernel_arguments) {
            boot.add_hosts_arguments(arguments)?;
        }

        let kernel_files = match KernelFiles::get(&cache, &kernel) {
            Ok(files) => Some(files),
            Err(error) if measurement.sampling.is_some() => return Err(error),
            Err(_) => None,
        };
        if let Some(files) = kernel_files
            .as_ref()
            .filter(|_| measurement.sampling.is_some())
        {
            let tables = KernelTables::from_bytes(fs::read(&files.tables)?)?;
            notices.extend(tables.missing().iter().map(ToString::to_string));
        }
        let kernel_tables = kernel_files
            .as_ref()
            .map(|files| File::open(&files.tables))
            .transpose()?;

        allow_many_open_files();
        // The host's debug files serve any guest, since they are matched by build id.
        let own_root = vm.root.iter().filter(|root| root.is_dir());
        let roots = measurement
            .symfs
            .iter()
            .chain(own_root)
            .cloned()
            .chain(["/".into()]);
        let debug_roots = DebugRoots::new(roots.collect());
        let tables = Tables::new(cache.clone(), debug_roots.clone())?;
        let files = plan
            .as_ref()
            .map(|plan| file_server(plan, &measurement, &tables, clock))
            .transpose()?;
        let folders = plan.iter().flat_map(|plan| &plan.files.writable);
        let places = Places {
            kernel: kernel_files.map_or(NAMELESS, |files| files.symbols),
            files: files.clone(),
            writable: folders.map(|folder| folder.guest.clone()).collect(),
            disks: disk_options.into_iter().map(|option| option.path).collect(),
            symfs: Symfs::index(measurement.symfs.clone()),
            scratch_dir: cache.dir().to_owned(),
        };

        let size = |file: &File| file.metadata().map(|found| found.len());
        let spec = Spec {
            vcpus: vm.vcpus,
            memory_bytes: vm.memory,
            command_line: boot.command_line.clone(),
            self_unpacking_kernel: vm.kaslr,
            kernel_bytes: size(&boot.kernel)?,
            initramfs_bytes: boot.initramfs.len() as u64,
            kernel_tables_bytes: kernel_tables.as_ref().map_or(Ok(0), size)?,
            disks: disks.len(),
            agent: !vm.no_agent,
            // A driver that is built in reads the disks while the kernel boots.
            job_at_boot: vm.no_agent
                || measurement.from_boot
                || !disks.is_empty() && kernel.driver(DISK_DRIVER) == Driver::BuiltIn,
            poll_ns: if vm.deterministic {
                DETERMINISTIC_POLL_NS
            } else {
                POLL_NS
            },
            pmu: measurement.pmu.clone(),
        };
        let job = Job {
            disk_bytes: disks.iter().map(Disk::bytes).collect(),
            sampling: sampling(vm, &measurement, clock),
            counters: measurement.counters.clone(),
        };
        let host = match emulator {
            Some(emulator) => Host::Emulated(
                Box::new(emulator),
                start::choose(vm, &cache, &kernel, &boot, &spec)?,
            ),
            None => Host::Kvm { vcpus: vm.vcpus },
        };
        let agents_job = plan.as_ref().map(|plan| &plan.job);
        let agent = agent_link(vm, &measurement, agents_job, origin)?;
        let (sender, events) = queue(vm.deterministic);
        let front_end = FrontEnd {
            spec,
            job,
            job_digest: Sha256::digest(postcard::to_stdvec(&agents_job)?).into(),
            prepared: Instant::now(),
            boot,
            kernel_tables,
            disks: disks.into_iter().map(Mutex::new).collect(),
            files,
            catalog: Mutex::new(Catalog::new(places, tables)),
            console: Mutex::new(console),
            status_line: agent.status_line.clone(),
            agent: Mutex::new(agent),
            supervisor: Mutex::new(Supervisor::new(schedule(vm, &measurement))),
            events: sender,
            disk_inputs: vm.deterministic.then(Mutex::default),
            dump: Mutex::default(),
            ending: Mutex::default(),
            polls: 0.into(),
            abandoned: false.into(),
        };
        Ok(Self {
            kernel,
            host: Arc::new(host),
            debug_roots,
            front_end: Arc::new(front_end),
            events,
            notices,
        })
    }
}

/// An emulated PMI takes about as long as the period of perf's default 4000 Hz, so the guest would
/// profile little but its own handler. perf lowers its default to this limit by itself.
fn limit_guest_sample_rate(vm: &VmOptions, measurement: &Measurement) -> VmOptions {
    let mut vm = vm.clone();
    if measurement.pmu.slow_exits && vm.offers_pmu() {
        // First, so that the user's own arguments override it.
        vm.append
            .insert(0, "sysctl.kernel.perf_event_max_sample_rate=1000".into());
    }
    vm
}

/// Returns the disks, of which a root image is the last.
fn check_combinations(vm: &VmOptions) -> Result<Vec<DiskOption>> {
    ensure!(
        vm.initrd.is_none() || vm.no_agent,
        "--initrd boots your own init; add --no-agent"
    );
    let mounts = vm.disk.iter().any(|disk| disk.mount_point.is_some());
    ensure!(
        !(mounts && vm.no_agent),
        "mount= needs the agent; with --no-agent, mount the disk in your init"
    );
    let mut disks = vm.disk.clone();
    match &vm.root {
        Some(root) if root.is_dir() => {
            ensure!(
                !vm.no_agent,
                "a --root folder needs the agent; leave out --no-agent, or give an image"
            );
        }
        Some(root) => {
            root.metadata()
                .with_context(|| format!("cannot use --root {}", root.display()))?;
            disks.push(DiskOption {
                path: root.clone(),
                ..DiskOption::default()
            });
        }
        None => {}
    }
    ensure!(
        disks.len() <= MAX_DISKS,
        "a guest has at most {MAX_DISKS} disks"
    );
    if vm.no_agent && vm.initrd.is_none() && disks.is_empty() {
        bail!("--no-agent has no init to boot; add --initrd FILE or --disk FILE");
    }
    Ok(disks)
}

/// The guest's name for its root image, or else for its first disk.
fn root_device(vm: &VmOptions) -> String {
    let index = if vm.root.is_some() { vm.disk.len() } else { 0 };
    format!("/dev/vd{}", ('a'..='z').nth(index).unwrap_or('z'))
}

/// In front of the user's own init stands nothing, unless disks need their modules.
fn role(vm: &VmOptions, origin: Origin) -> Option<Role> {
    match (vm.no_agent, &vm.initrd) {
        (false, _) => Some(Role::Run {
            job_modules: Vec::new(),
        }),
        (true, Some(_)) => {
            (!vm.disk.is_empty() || vm.root.is_some()).then_some(Role::InitrdShim { origin })
        }
        (true, None) => Some(Role::DiskShim {
            device: root_device(vm),
            origin,
        }),
    }
}

fn plan(vm: &VmOptions, measurement: &Measurement, kernel: &Kernel) -> Result<Plan> {
    let mut plan = Plan::new(Request {
        command: vm.command.clone(),
        env: vm.env.clone(),
        user: vm.user.clone(),
        rw: vm.rw.clone(),
        root: match &vm.root {
            None => RootChoice::Host,
            Some(root) if root.is_dir() => RootChoice::Folder(root.clone()),
            Some(_) => RootChoice::Disk {
                device: root_device(vm),
            },
        },
        modules: kernel
            .modules
            .clone()
            .map(|folder| (kernel.release.clone(), folder)),
        deterministic: vm.deterministic.then(|| Deterministic {
            wall_clock_ns: nanos(DETERMINISTIC_EPOCH),
            unlisted: measurement
                .outputs
                .iter()
                .chain(&vm.console)
                .cloned()
                .collect(),
            unlisted_magic: profile::MAGIC.to_vec(),
        }),
        capture: measurement.capture.is_some(),
    })?;
    plan.job.reports = measurement.reports.clone();
    plan.job.pmu = vm.offers_pmu();
    plan.job.disks = vm.guest_disks();
    Ok(plan)
}

fn emulator(
    kind: HostKind,
    vm: &VmOptions,
    cache: &Cache,
    notices: &mut Vec<String>,
) -> Result<Option<Emulator>> {
    let HostKind::Emulated { clock, why } = kind else {
        return Ok(None);
    };
    let times = match clock {
        Clock::Wall => "all times are emulated times",
        _ => "its clock counts instructions, not seconds",
    };
    let notice = |why: crate::host::Unusable| {
        format!(
            "{why}, so the host is emulated and {times}; {}",
            why.remedy()
        )
    };
    notices.extend(why.map(notice));
    let emulator = Emulator::prepare(cache, embedded::ENGINE, clock, vm.vcpus, vm.memory)?;
    notices.extend(emulator.qemu().warning().map(|it| format!("warning: {it}")));
    Ok(Some(emulator))
}

/// Each of the guest's programs stays open until its symbols have been read.
fn allow_many_open_files() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // The usual limit still serves all but the largest runs.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

fn file_server(
    plan: &Plan,
    measurement: &Measurement,
    tables: &Arc<Tables>,
    clock: Option<Clock>,
) -> Result<Arc<FileServer>> {
    let mut server = FileServer::new(plan.files.clone())?;
    if clock == Some(Clock::Instructions) {
        server.follow_lagging_clock();
    }
    if measurement.sampling.is_some() {
        let (prebuild, writable) = (tables.prebuilder(), plan.files.writable.clone());
        server.on_first_read(move |_, file, path| {
            if !writable
                .iter()
                .any(|folder| path.starts_with(&folder.guest))
            {
                prebuild(file, path.to_string_lossy().into_owned());
            }
        });
    }
    Ok(Arc::new(server))
}

fn sampling(vm: &VmOptions, measurement: &Measurement, clock: Option<Clock>) -> Sampling {
    Sampling {
        min_run_ns: clock.map_or(MIN_RUN_NS, Clock::shortest_run_ns),
        longest_stop_ns: clock.and_then(Clock::longest_stop_ns),
        seed: if vm.deterministic {
            0
        } else {
            std::process::id().into()
        },
        ..measurement.sampling.clone().unwrap_or_default()
    }
}

fn schedule(vm: &VmOptions, measurement: &Measurement) -> Schedule {
    Schedule {
        has_agent: !vm.no_agent,
        from_boot: measurement.from_boot,
        paused: measurement.paused,
        delay_ns: nanos(measurement.delay),
        // Zero turns either off, as it does for `timeout`.
        timeout_ns: vm.timeout.map(nanos).filter(|&limit| limit > 0),
        duration_ns: vm.duration.map(nanos).filter(|&limit| limit > 0),
    }
}

fn agent_link(
    vm: &VmOptions,
    measurement: &Measurement,
    job: Option<&agent::protocol::Job>,
    origin: Origin,
) -> Result<AgentLink> {
    let options = workload::Options {
        stdio: job.map(|job| job.stdio).unwrap_or_default(),
        deterministic: vm.deterministic,
        capture: measurement.capture.clone(),
    };
    let status_line = match measurement.capture {
        Some(_) => ProgressBar::hidden(),
        None => ProgressBar::new_spinner().with_message("starting"),
    };
    status_line.set_style(ProgressStyle::with_template(
        "{spinner} vmprof: {msg} ({elapsed})",
    )?);
    // The engine polls, so nothing needs waking.
    let workload = Workload::start(&options, || {})?;
    let job = job.map(|job| ToAgent::Job(Box::new(job.clone()), origin));
    let mut link = AgentLink::new(workload, job, status_line);
    if vm.no_agent {
        link.request_typing()?;
    }
    Ok(link)
}
