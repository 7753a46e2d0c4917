//! Makes the guest a system that ordinary programs expect.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use agent::protocol::{AGENT_PATH, INITRAMFS_DIR, Job};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};

use crate::mounts::AGENT_DIR;
use crate::{marks, modprobe, network};

/// systemd's limits, which is what programs are tested under.
const OPEN_FILES: (u64, u64) = (1024, 524_288);

/// The part that is the same for every job.
pub fn prepare_kernel() -> Result<()> {
    take_priority();
    setrlimit(Resource::RLIMIT_NOFILE, OPEN_FILES.0, OPEN_FILES.1)?;
    match network::raise_loopback() {
        // A kernel without networking has no loopback to miss.
        Ok(()) | Err(Errno::EAFNOSUPPORT | Errno::ENOSYS) => Ok(()),
        Err(errno) => Err(errno).context("cannot bring the loopback interface up"),
    }
}

pub fn prepare(job: &Job) -> Result<()> {
    nix::unistd::sethostname(&job.hostname).context("cannot set the host name")?;
    if !Path::new("/tmp").exists() {
        fs::create_dir("/tmp")?;
        fs::set_permissions("/tmp", Permissions::from_mode(0o1777))?;
    }
    install_tools(job.has_modules).context("cannot put vmprof-mark and modprobe in the guest")?;
    if job.pmu {
        adapt_perf_to_the_virtual_pmu();
    }
    job.network.as_ref().map_or(Ok(()), network::configure)
}

/// The links go in the usual folders, so that they survive `sudo`, `su` and `env -i`.
fn install_tools(has_modules: bool) -> Result<()> {
    let agent = AGENT_PATH.replacen(INITRAMFS_DIR, AGENT_DIR, 1);
    fs::set_permissions(AGENT_DIR, Permissions::from_mode(0o755))?;
    let mut links = vec![(AGENT_DIR, marks::COMMAND), ("/usr/bin", marks::COMMAND)];
    if has_modules {
        // The kernel runs the one in /sbin when it needs a module.
        links.extend([AGENT_DIR, "/usr/bin", "/sbin"].map(|folder| (folder, modprobe::COMMAND)));
    }
    for (folder, name) in links {
        let link = Path::new(folder).join(name);
        if symlink(&agent, &link).is_err() {
            fs::create_dir_all(folder)?;
            fs::remove_file(&link).ok();
            symlink(&agent, &link)?;
        }
    }
    Ok(())
}

/// These files are absent if the kernel has no perf or found no PMU, and then nothing needs them.
fn adapt_perf_to_the_virtual_pmu() {
    // RDPMC in user mode would fault, so programs must be told to use read().
    fs::write("/sys/bus/event_source/devices/cpu/rdpmc", "0").ok();
    // Each PMI costs exits to the host, for which the kernel would lower its sample rate.
    fs::write("/proc/sys/kernel/perf_cpu_time_max_percent", "0").ok();
}

/// Lets the agent act on an event before the workload runs on, whatever the load. Its children go
/// back to the normal policy.
fn take_priority() {
    let priority = libc::sched_param { sched_priority: 1 };
    let policy = libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK;
    // SAFETY: the call reads one `sched_param`. If it fails, reports are only less prompt.
    unsafe { libc::sched_setscheduler(0, policy, &raw const priority) };
}
