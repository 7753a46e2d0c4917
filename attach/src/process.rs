//! What `/proc` shows of a VMM's process.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use procfs::process::{FDTarget, MMPermissions, MemoryMap, Process, Task};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::Error;

/// A process that has vCPUs.
#[derive(Debug)]
pub struct RunningVm {
    pub pid: i32,
    pub uid: u32,
    pub vcpus: usize,
    pub resident_bytes: u64,
    pub command: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Listing {
    pub vms: Vec<RunningVm>,
    /// How many processes could not be looked into, for lack of rights.
    pub hidden: usize,
}

pub fn running_vms() -> Result<Listing, Error> {
    let mut listing = Listing::default();
    for process in procfs::process::all_processes()?.flatten() {
        match describe(&process) {
            Ok(vm) => listing.vms.push(vm),
            Err(Error::NoRights) if process.statm().is_ok_and(|it| it.size > 0) => {
                listing.hidden += 1;
            }
            Err(_) => {}
        }
    }
    Ok(listing)
}

fn describe(process: &Process) -> Result<RunningVm, Error> {
    Ok(RunningVm {
        vcpus: Descriptors::of(process)?.vcpu_count(),
        pid: process.pid,
        uid: process.uid()?,
        resident_bytes: process.statm()?.resident * procfs::page_size(),
        command: process.cmdline()?,
    })
}

/// What a VMM has open.
#[derive(Default)]
pub struct Descriptors {
    /// KVM's id for each.
    pub vcpus: BTreeMap<RawFd, u32>,
    /// One that only a confidential guest's VMM needs.
    pub sign_of_encryption: Option<&'static str>,
    files: Vec<RawFd>,
}

impl Descriptors {
    fn of(process: &Process) -> Result<Self, Error> {
        let mut found = Self::default();
        // Listing them takes fewer rights than following one.
        process.exe()?;
        for open in process.fd()?.flatten() {
            found.add(open.fd, &open.target);
        }
        (!found.vcpus.is_empty())
            .then_some(found)
            .ok_or(Error::NotAVm)
    }

    pub fn vcpu_count(&self) -> usize {
        BTreeSet::from_iter(self.vcpus.values()).len()
    }

    fn add(&mut self, descriptor: RawFd, target: &FDTarget) {
        match target {
            FDTarget::AnonInode(name) if name.contains("kvm-gmem") => {
                self.sign_of_encryption = Some("a guest_memfd");
            }
            FDTarget::AnonInode(name) => {
                let id = name
                    .strip_prefix("kvm-vcpu:")
                    .and_then(|id| id.parse().ok());
                self.vcpus.extend(id.map(|id| (descriptor, id)));
            }
            FDTarget::Path(path) if path == Path::new("/dev/sev") => {
                self.sign_of_encryption = Some("/dev/sev");
            }
            // Since Linux 6.18 it has a file system of its own.
            FDTarget::Path(path) if path.to_string_lossy().starts_with("/[kvm-gmem]") => {
                self.sign_of_encryption = Some("a guest_memfd");
            }
            FDTarget::Path(_) => self.files.push(descriptor),
            _ => {}
        }
    }
}

/// The addresses of a mapping that could hold some of the guest's RAM.
pub type Area = Range<u64>;

pub struct Vmm {
    process: Process,
    pidfd: OwnedFd,
    pub descriptors: Descriptors,
}

impl Vmm {
    /// `id` may be that of any of its threads.
    pub fn open(id: i32) -> Result<Self, Error> {
        let process = Process::new(Process::new(id)?.status()?.tgid)?;
        let descriptors = match Descriptors::of(&process) {
            // A kernel thread has no program.
            Err(Error::NoProcess) if process.is_alive() => Err(Error::NotAVm),
            other => other,
        }?;
        let pid = Pid::from_raw(process.pid).ok_or(Error::NoProcess)?;
        Ok(Self {
            pidfd: pidfd_open(pid, PidfdFlags::empty()).map_err(pidfd_error)?,
            process,
            descriptors,
        })
    }

    pub fn pid(&self) -> i32 {
        self.process.pid
    }

    pub fn borrow(&self, descriptor: RawFd) -> Result<OwnedFd, Error> {
        pidfd_getfd(&self.pidfd, descriptor, PidfdGetfdFlags::empty()).map_err(pidfd_error)
    }

    pub fn threads(&self) -> Result<impl Iterator<Item = Task>, Error> {
        Ok(self.process.tasks()?.flatten())
    }

    /// Whether a signal has stopped it, as Ctrl-Z does.
    pub fn is_stopped(&self) -> bool {
        self.process.stat().is_ok_and(|it| it.state == 'T')
    }

    pub fn open_page_map(&self) -> Result<File, Error> {
        Ok(self.process.open_relative("pagemap")?)
    }

    /// The largest first.
    pub fn areas(&self) -> Result<Vec<Area>, Error> {
        const LEAST_BYTES: u64 = 16 << 20;
        let writable = MMPermissions::READ | MMPermissions::WRITE;
        let could_be_ram = |mapping: &MemoryMap| {
            mapping.perms.contains(writable) && mapping.address.1 - mapping.address.0 >= LEAST_BYTES
        };
        let mappings = self.process.maps()?.into_iter().filter(could_be_ram);
        let mut areas = Vec::from_iter(mappings.map(|it| it.address.0..it.address.1));
        areas.sort_by_key(|area| std::cmp::Reverse(area.end - area.start));
        Ok(areas)
    }

    /// The files and block devices that it has open, by paths that lead there from outside its jail.
    pub fn open_files(&self) -> Vec<PathBuf> {
        let path = |descriptor| PathBuf::from(format!("/proc/{}/fd/{descriptor}", self.pid()));
        let could_be_a_disk = |path: &PathBuf| {
            (path.metadata()).is_ok_and(|it| it.is_file() || it.file_type().is_block_device())
        };
        (self
            .descriptors
            .files
            .iter()
            .map(path)
            .filter(could_be_a_disk))
        .collect()
    }
}

fn pidfd_error(error: rustix::io::Errno) -> Error {
    match error {
        rustix::io::Errno::NOSYS => Error::OldHost("pidfd_getfd"),
        other => std::io::Error::from(other).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descriptors_tell_of_vcpus_and_of_encryption() {
        let of = |targets: &[&str]| {
            let mut found = Descriptors::default();
            for (descriptor, target) in (3..).zip(targets) {
                found.add(descriptor, &target.parse().unwrap());
            }
            (Vec::from_iter(found.vcpus), found.sign_of_encryption)
        };
        let plain = [
            "/dev/kvm",
            "anon_inode:kvm-vcpu:4",
            "anon_inode:kvm-vcpu-stats:4",
        ];
        assert_eq!(of(&plain), (vec![(4, 4)], None));
        for sign in ["/dev/sev", "anon_inode:[kvm-gmem]", "/[kvm-gmem] (deleted)"] {
            assert!(of(&[sign]).1.is_some(), "{sign}");
        }
    }
}
