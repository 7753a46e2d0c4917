//! The backend for this machine's own KVM.

use std::io::Read;
use std::sync::mpsc::{Sender, channel};
use std::thread;

use anyhow::{Context, Result, ensure};
use emulated_host::Lack;
use images::Cache;
use pmu::Sources;
use profile::{Clock, Host};
use protocol::{Violation, socket};

use super::engine_process;
use super::interface::{
    Attendant, Backend, Bootable, Capabilities, Prepared, chosen_sources, unconfined,
};
use crate::config::RunConfig;
use crate::messages::printable;

/// Comfortably more than it takes to get back into the guest.
const MIN_RUN_NS: u64 = 20_000;
/// Twice the most disks, so that slow ones leave enough for the vCPUs.
const MAX_SOCKETS: usize = 32;

pub struct Kvm(Capabilities);

impl Kvm {
    pub fn new(config: &RunConfig) -> Self {
        Self(Capabilities {
            host: Host::Kvm,
            clock: Clock::Wall,
            clock_lags: false,
            confines_engine: !config.no_sandbox && engine::host_has_seccomp(),
            sources: chosen_sources(Sources::probe(), config),
            slow_exits: false,
            min_run_ns: MIN_RUN_NS,
            longest_stop_ns: None,
        })
    }
}

impl Backend for Kvm {
    fn capabilities(&self) -> &Capabilities {
        &self.0
    }

    fn prepare(&self, config: &RunConfig, _: &Cache) -> Result<Prepared> {
        let lacks_filter = !config.no_sandbox && !self.0.confines_engine;
        Ok(Prepared {
            notices: Vec::from_iter(lacks_filter.then(|| unconfined("the engine", Lack::Seccomp))),
            kernel_arguments: None,
            qemu: None,
            host_kernel: None,
            counts_threads: false,
            launch: Box::new(launch),
        })
    }
}

fn launch(Bootable { spec, bell, .. }: Bootable, attendant: &dyn Attendant) -> Result<()> {
    attendant.show_step("booting");
    let threads = usize::from(spec.vcpus) + spec.disks + usize::from(bell.is_some()) + 1;
    let (mut engine, sockets) = engine_process::spawn(spec.vcpus, threads.min(MAX_SOCKETS), bell)
        .context("cannot start the engine from /proc/self/exe")?;
    tracing::info!(pid = engine.0.id(), "started the engine");

    let (ending, ended) = channel();
    let has_finished = thread::scope(|scope| {
        let serve = |stream| {
            let on_end = SendOnDrop(ending.clone());
            let thread = thread::Builder::new().name("calls".into());
            thread.spawn_scoped(scope, move || {
                let _on_end = on_end;
                socket::serve(stream, attendant).is_ok()
            })
        };
        let servers: Vec<_> = sockets.into_iter().map(serve).collect();
        // However one socket ends, the engine's work is over. Its death ends the others.
        let _ = (ended.recv(), engine.0.kill());
        servers
            .into_iter()
            .flatten()
            .any(|server| server.join().unwrap_or(false))
    });
    let status = engine.0.wait()?;
    let mut log = Vec::new();
    (engine
        .0
        .stderr
        .take()
        .map(|mut it| it.read_to_end(&mut log)))
    .transpose()?;
    let log = String::from_utf8_lossy(&log);
    if let Some(violation) = Violation::found_in(&log) {
        return Err(violation.into());
    }
    // Such as a panic's message.
    (log.lines().filter(|line| !line.is_empty())).for_each(|line| attendant.say(&printable(line)));
    ensure!(has_finished, "the engine ended early ({status})");
    Ok(())
}

/// Tells of a thread's end, even if it panics or never starts.
struct SendOnDrop(Sender<()>);

impl Drop for SendOnDrop {
    fn drop(&mut self) {
        let _ = self.0.send(());
    }
}
