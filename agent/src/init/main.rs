//! `vmprof-agent`: the guest's init. Under other names it is `vmprof-mark`, `modprobe` and the
//! self-test's workloads.
//!
//! It is one thread that sleeps until something happens, since all it does shows in the profile.

mod account;
mod boot;
mod clock;
mod command;
mod deaths;
mod disks;
mod fields;
mod jit;
mod marks;
mod modprobe;
mod mounts;
mod network;
mod perf;
mod port;
mod reports;
mod self_test;
mod shim;
mod streams;
mod supervisor;
mod system;
mod tasks;

use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::ExitCode;

use agent::protocol::self_test::COMMAND as SELF_TEST;
use agent::protocol::{FromAgent, Role};
use anyhow::{Result, ensure};
use tracing::info;

use port::Port;

fn main() -> ExitCode {
    let mut arguments = env::args_os();
    let program = arguments.next().unwrap_or_default();
    let arguments: Vec<_> = arguments
        .map(|text| text.to_string_lossy().into_owned())
        .collect();
    let (name, outcome) = match Path::new(&program).file_name().and_then(OsStr::to_str) {
        Some(marks::COMMAND) => (marks::COMMAND, marks::command(&arguments)),
        Some(modprobe::COMMAND) => (modprobe::COMMAND, modprobe::command(&arguments)),
        Some(SELF_TEST) => (SELF_TEST, self_test::command(&arguments)),
        _ => ("vmprof-agent", init()),
    };
    // When init exits the kernel panics, and the host shows the console with this line on it.
    outcome.unwrap_or_else(|error| {
        eprintln!("{name}: {error:#}");
        ExitCode::FAILURE
    })
}

fn init() -> Result<ExitCode> {
    ensure!(
        std::process::id() == 1,
        "this is the init of a vmprof guest; run `vmprof` instead"
    );
    match boot::start()? {
        Role::Run { job_modules } => serve(&job_modules),
        Role::InitrdShim { origin } => {
            boot::adopt(origin)?;
            shim::become_initrd_init()
        }
        Role::DiskShim { device, origin } => {
            boot::adopt(origin)?;
            shim::become_disk_init(&device)
        }
    }
}

fn serve(job_modules: &[String]) -> Result<ExitCode> {
    // What needs no job comes first: a start from a snapshot finds it done.
    mounts::mount_devices()?;
    mounts::mount_kernel_file_systems()?;
    system::prepare_kernel()?;
    let mut port = Port::open()?;
    port.carry_logs()?;
    info!("waiting for the job");
    let (job, origin) = port.await_job()?;
    let mut run = || {
        info!("mounting the root file system");
        boot::adopt(origin)?;
        boot::load_modules(job_modules)?;
        supervisor::run(&job, mounts::enter_root(&job)?, &mut port)
    };
    let last = match run() {
        Ok(()) => FromAgent::Done,
        Err(error) => FromAgent::Failed {
            message: format!("{error:#}"),
        },
    };
    port.send(&last)?;
    loop {
        nix::unistd::pause();
    }
}
