//! Makes the three parts of a run, and all that the engine will ask for.

use std::fs::File;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use parking_lot::Mutex;
use profile::Host;
use protocol::{Job, PmuSpec, Spec};
use sampler::Sampling;

use super::dispatch::{Dispatcher, EngineState};
use super::header::{header, simulation};
use super::hooks;
use super::run::Session;
use super::status_line;
use super::supervisor::{Schedule, Supervisor};
use crate::backend::{Backend, Capabilities};
use crate::collect::{
    Collector, CollectorOptions, GuestFiles, KernelFiles, NAMELESS, RunFacts, Symfs, explain_lack,
};
use crate::config::RunConfig;
use crate::guest::{HostTraits, Services};
use crate::units::nanos;

const POLL_NS: u64 = 10_000_000;
/// Each poll runs on the guest's clock there, and nobody types into such a guest.
const DETERMINISTIC_POLL_NS: u64 = 50_000_000;

impl Session {
    pub fn prepare(config: &RunConfig, backend: &dyn Backend) -> Result<Self> {
        let capabilities = backend.capabilities();
        tracing::info!(host = ?capabilities.host, clock = ?capabilities.clock, "preparing a run");
        let status_line = status_line::new(config.measurement.capture.is_none())?;
        let traits = HostTraits {
            slow_exits: capabilities.slow_exits,
            clock_lags: capabilities.clock_lags,
            cpu_is_emulated: capabilities.host != Host::Kvm,
        };
        let (mut services, cache) = Services::prepare(config, traits, status_line.clone())?;
        let prepared = backend.prepare(config, &cache)?;
        if let Some(arguments) = prepared.kernel_arguments {
            services.boot.add_hosts_arguments(arguments)?;
        }
        tracing::debug!(
            "the kernel's command line is {:?}",
            services.boot.command_line
        );
        let files = GuestFiles {
            server: services.files.clone(),
            writable: services.writable.clone(),
            disks: services.disk_paths.clone(),
        };
        let measurement = &config.measurement;
        let samples = measurement.sampling.is_some();
        // A kernel that cannot be walked can still be run.
        let kernel = match KernelFiles::get(&cache, &services.kernel, config.btf.as_deref()) {
            Err(error) if samples || measurement.hooks_the_kernel() || config.btf.is_some() => {
                return Err(error);
            }
            kernel => kernel.ok(),
        };
        let own_root = config.root.iter().filter(|root| root.is_dir());
        let options = CollectorOptions {
            kernel: kernel.as_ref().map_or(NAMELESS, |it| it.symbols.clone()),
            roots: measurement.symfs.iter().chain(own_root).cloned().collect(),
            symfs: Symfs::index(measurement.symfs.clone()),
            servers: None,
            prebuilds_tables: samples,
            // Their counts are to be exact, and they come as fast as the guest likes.
            is_patient: config.is_deterministic() || measurement.hooks_the_kernel(),
        };
        let (collector, events) = Collector::new(options, &cache, files)?;
        let kernel_tables = kernel
            .as_ref()
            .map(|it| File::open(&it.tables))
            .transpose()?;

        let header = header(config, &services.kernel, capabilities, &prepared);
        let (mut notices, schedule) = (prepared.notices, schedule(config));
        notices.append(&mut services.notices);
        if let Some(kernel) = kernel.as_ref().filter(|_| samples) {
            notices.extend(kernel.read_tables()?.missing().iter().map(explain_lack));
        }
        let mut job = job(config, capabilities, &services);
        if let Some(kernel) = kernel.as_ref().filter(|_| measurement.hooks_the_kernel()) {
            hooks::add_to(&mut job.sampling, measurement, kernel)?;
        }
        if !prepared.counts_threads {
            job.counters.exact.clear();
        }
        let facts = RunFacts {
            header,
            clock: capabilities.clock,
            simulation: simulation(config, &capabilities.sources),
            seed: config.seed,
            exact_events: job.counters.exact.iter().map(|it| it.index).collect(),
            measures_from_boot: schedule.measures_from_boot(),
            has_agent: !config.no_agent,
            delay: measurement.delay,
        };
        let dispatcher = Dispatcher {
            spec: spec(config, capabilities, &services, kernel_tables.as_ref())?,
            kernel_tables,
            job,
            services,
            collector,
            supervisor: Mutex::new(Supervisor::new(schedule)),
            status_line,
            prepared: (!config.is_deterministic()).then(Instant::now),
            engine: EngineState::default(),
        };
        Ok(Self {
            dispatcher: Arc::new(dispatcher),
            launch: prepared.launch,
            events,
            notices,
            facts,
        })
    }
}

fn spec(
    config: &RunConfig,
    capabilities: &Capabilities,
    services: &Services,
    kernel_tables: Option<&File>,
) -> Result<Spec> {
    Ok(Spec {
        vcpus: config.vcpus,
        memory_bytes: config.memory,
        command_line: services.boot.command_line.clone(),
        self_unpacking_kernel: config.kaslr,
        kernel_bytes: services.boot.kernel.metadata()?.len(),
        initramfs_bytes: services.boot.initramfs.len() as u64,
        kernel_tables_bytes: (kernel_tables.map(File::metadata).transpose()?)
            .map_or(0, |it| it.len()),
        disks: services.disk_paths.len(),
        network: services.network_card(),
        is_confined: capabilities.confines_engine,
        agent: !config.no_agent,
        shares: services.share_tags(),
        job_at_boot: config.no_agent
            || config.measurement.from_boot
            || services.reads_disks_while_booting(),
        has_random_instructions: config.seed.is_none() || config.no_agent,
        poll_ns: if config.is_deterministic() {
            DETERMINISTIC_POLL_NS
        } else {
            POLL_NS
        },
        pmu: PmuSpec {
            sources: capabilities.sources.clone(),
            slow_exits: capabilities.slow_exits,
            guest_pmu: config.pmu,
        },
    })
}

fn job(config: &RunConfig, capabilities: &Capabilities, services: &Services) -> Job {
    let sampling = Sampling {
        init_is_agent: !config.no_agent,
        min_run_ns: capabilities.min_run_ns,
        longest_stop_ns: capabilities.longest_stop_ns,
        seed: config.seed.unwrap_or(std::process::id().into()),
        ..config.measurement.sampling.clone().unwrap_or_default()
    };
    Job {
        disk_bytes: services.disk_bytes(),
        sampling,
        counters: config.measurement.counters.clone(),
        seed: config.seed,
    }
}

fn schedule(config: &RunConfig) -> Schedule {
    let measurement = &config.measurement;
    Schedule {
        has_agent: !config.no_agent,
        from_boot: measurement.from_boot,
        paused: measurement.paused,
        delay_ns: nanos(measurement.delay),
        // Zero turns either off, as it does for `timeout`.
        timeout_ns: config.timeout.map(nanos).filter(|&limit| limit > 0),
        duration_ns: config.duration.map(nanos).filter(|&limit| limit > 0),
    }
}
