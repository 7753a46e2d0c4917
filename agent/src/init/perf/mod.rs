//! The reports that come from the guest's own perf events.

mod cpu_counters;
mod exec_names;
mod process_counters;
mod ring;
mod switches;

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use agent::protocol::PerfEvent;
use nix::unistd::{SysconfVar, sysconf};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

pub use cpu_counters::CpuCounters;
pub use exec_names::ExecNames;
pub use process_counters::ProcessCounters;
pub use ring::Ring;
pub use switches::SwitchLog;

/// An event that counts nothing, opened for the records that come with it.
const DUMMY: PerfEvent = PerfEvent::new(sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_DUMMY as u64);

fn cpus() -> std::ops::Range<i32> {
    let online = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten();
    0..online.and_then(|count| count.try_into().ok()).unwrap_or(1)
}

/// Every record of the event will name its task and its time, on the agent's clock.
pub fn attributes(event: PerfEvent) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        size: sys::PERF_ATTR_SIZE_VER5,
        type_: event.kind,
        config: event.config,
        sample_type: (sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME).into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..perf_event_attr::default()
    };
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes.set_exclude_user(event.exclude_user.into());
    attributes.set_exclude_kernel(event.exclude_kernel.into());
    attributes
}

/// Opens an event on everything that runs on `cpu`.
pub fn open(mut attributes: perf_event_attr, cpu: i32, leader: Option<&File>) -> io::Result<File> {
    let leader = leader.map_or(-1, File::as_raw_fd);
    let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attributes` is at least as large as its `size` says.
    let fd = unsafe {
        perf_event_open_sys::perf_event_open(&raw mut attributes, -1, cpu, leader, flags)
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

fn enable(event: &File) -> nix::Result<()> {
    // SAFETY: this request takes an integer and touches no memory.
    nix::errno::Errno::result(unsafe { perf_event_open_sys::ioctls::ENABLE(event.as_raw_fd(), 0) })
        .map(drop)
}
