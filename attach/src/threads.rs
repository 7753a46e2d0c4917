//! Finds the thread that runs each vCPU, and tells what it is doing without stopping it.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use procfs::process::Task;

use crate::Error;
use crate::process::Vmm;
use crate::stop::{Stop, is_kvm_run};

/// A vCPU that no thread enters for this long is taken to be unplugged.
const PATIENCE: Duration = Duration::from_secs(2);
/// KVM's and vhost's own threads have a copy of the registers of the thread that made them.
const PF_USER_WORKER: u32 = 0x4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It is on a CPU, or waits for one.
    Running,
    /// It sleeps within `KVM_RUN` on this descriptor, most likely since the guest has halted.
    AsleepIn(RawFd),
    /// It waits for something of the VMM's own.
    Elsewhere,
    Gone,
}

pub struct Thread {
    pub id: Pid,
    /// It stays with the thread, even if another takes its id.
    system_call: File,
}

impl Thread {
    fn open(task: &Task) -> Result<Self, Error> {
        Ok(Self {
            id: Pid::from_raw(task.tid),
            system_call: File::open(format!("/proc/{}/task/{}/syscall", task.pid, task.tid))?,
        })
    }

    fn read_activity(&self) -> std::io::Result<Activity> {
        let mut line = [0; 256];
        let length = self.system_call.read_at(&mut line, 0)?;
        Ok(parse_activity(
            str::from_utf8(&line[..length]).unwrap_or_default(),
        ))
    }

    /// This is asked before each sample, so it is one system call.
    pub fn activity(&self) -> Activity {
        self.read_activity().unwrap_or(Activity::Gone)
    }
}

fn parse_activity(line: &str) -> Activity {
    let mut words = line.split_ascii_whitespace();
    let call = words.next();
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    match (
        call,
        argument().and_then(|it| it.try_into().ok()),
        argument(),
    ) {
        (Some("running"), ..) => Activity::Running,
        (Some("16"), Some(descriptor), Some(request)) if is_kvm_run(request) => {
            Activity::AsleepIn(descriptor)
        }
        _ => Activity::Elsewhere,
    }
}

/// The descriptor of the vCPU that `task` is in just now.
fn vcpu_of(task: &Task) -> Result<Option<(Thread, RawFd)>, Error> {
    let (stat, thread) = (task.stat()?, Thread::open(task)?);
    let descriptor = match thread.read_activity()? {
        _ if stat.flags & PF_USER_WORKER != 0 || stat.state == 'T' => None,
        Activity::AsleepIn(descriptor) => Some(descriptor),
        // No other of the VMM's threads is ever stopped.
        Activity::Running if stat.guest_time > Some(0) => match Stop::of(thread.id) {
            // Another vmprof may be taking a sample.
            Err(nix::Error::EPERM) => None,
            stop => stop?.left_vcpu,
        },
        _ => None,
    };
    Ok(descriptor.map(|descriptor| (thread, descriptor)))
}

/// Each vCPU's thread and descriptor, in the order of KVM's ids.
pub fn find(vmm: &Vmm) -> Result<Vec<(Thread, RawFd)>, Error> {
    let (ids, started) = (&vmm.descriptors.vcpus, Instant::now());
    let mut found = BTreeMap::<u32, (Thread, RawFd)>::new();
    while started.elapsed() < PATIENCE {
        for task in vmm.threads()? {
            if found.values().any(|(it, _)| it.id.as_raw() == task.tid) {
                continue;
            }
            match vcpu_of(&task) {
                Ok(Some((thread, descriptor))) => {
                    let earlier = (ids.get(&descriptor))
                        .and_then(|&id| found.insert(id, (thread, descriptor)));
                    earlier.map_or(Ok(()), |_| Err(Error::SeveralVms))?;
                }
                Ok(None) | Err(Error::NoProcess) => {}
                Err(error) => return Err(error),
            }
        }
        if ids.values().all(|id| found.contains_key(id)) {
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(found.into_values().collect())
}

/// The process that traces one of the VMM's threads, if any does.
pub fn tracer(vmm: &Vmm) -> Option<i32> {
    let mut tracers = (vmm.threads().ok()?).filter_map(|task| Some(task.status().ok()?.tracerpid));
    tracers.find(|&tracer| tracer != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sleep_in_kvm_run_is_a_vcpus() {
        for (line, activity) in [
            ("running\n", Activity::Running),
            (
                "16 0xe 0xae80 0x0 0x0 0x0 0x0 0x7f 0x7f\n",
                Activity::AsleepIn(14),
            ),
            (
                "16 0xe 0x8090ae81 0x0 0x0 0x0 0x0 0x7f 0x7f\n",
                Activity::Elsewhere,
            ),
            (
                "202 0x55aa00000000 0xae80 0x0 0x0 0x0 0x0 0x7f 0x7f\n",
                Activity::Elsewhere,
            ),
            ("-1 0x7f 0x7f\n", Activity::Elsewhere),
        ] {
            assert_eq!(parse_activity(line), activity, "{line}");
        }
    }
}
