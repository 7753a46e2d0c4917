//! Builds the guest's file systems.

use std::fs::{self, File};
use std::os::unix::fs::{chown, chroot, symlink};
use std::path::{Path, PathBuf};

use agent::protocol::{INITRAMFS_DIR, Job, MODULES_ENTRY, Root, Share};
use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::statvfs::fstatvfs;
use nix::sys::utsname::uname;

use crate::disks::{self, How};

/// Where the initramfs's own folder stays visible, with the agent in it.
pub const AGENT_DIR: &str = "/dev/.vmprof";
pub const NEW_ROOT: &str = "/newroot";

/// The rest is left for the kernel and the workload's own memory.
const SCRATCH_OPTIONS: &str = "size=75%,mode=755";

/// Type, mount point and options. A kernel may lack any of these.
const OPTIONAL: [(&str, &str, &str); 7] = [
    ("sysfs", "/sys", ""),
    ("devpts", "/dev/pts", "gid=5,mode=620,ptmxmode=666"),
    ("tmpfs", "/dev/shm", "mode=1777"),
    ("mqueue", "/dev/mqueue", ""),
    ("cgroup2", "/sys/fs/cgroup", ""),
    ("debugfs", "/sys/kernel/debug", ""),
    ("tracefs", "/sys/kernel/tracing", ""),
];

/// The overlay's upper layer, in guest memory: all that the guest has written outside `--rw`.
pub struct Scratch(pub File);

impl Scratch {
    pub fn is_full(&self) -> bool {
        // A failed write can leave the last huge page's worth unused.
        const SLACK_BYTES: u64 = 2 << 20;
        fstatvfs(&self.0).is_ok_and(|stats| {
            stats.blocks_available() * stats.fragment_size() < SLACK_BYTES
                || stats.files_free() == 0
        })
    }
}

pub fn mount_at(kind: &str, source: &str, target: &str, options: &str) -> Result<()> {
    fs::create_dir_all(target).with_context(|| format!("cannot create {target}"))?;
    mount(
        Some(source),
        target,
        Some(kind),
        MsFlags::empty(),
        Some(options),
    )
    .map_err(|errno| {
        let hint = if errno == Errno::ENODEV {
            "; see `vmprof doctor --kernel`"
        } else {
            ""
        };
        anyhow!(
            "the guest's kernel cannot mount {kind} on {target}: {}{hint}",
            errno.desc()
        )
    })
}

fn mount_from(source: &str, target: &Path, how: MsFlags) -> Result<()> {
    let mounted = || -> Result<()> {
        if !target.is_dir() {
            fs::create_dir_all(target)?;
        }
        Ok(mount(
            Some(source),
            target,
            None::<&str>,
            how,
            None::<&str>,
        )?)
    };
    mounted().with_context(|| format!("cannot mount on {} in the guest", target.display()))
}

pub fn mount_devices() -> Result<()> {
    mount_at("devtmpfs", "devtmpfs", "/dev", "mode=755")?;
    mount_at("proc", "proc", "/proc", "")
}

/// Mounts what lies under `/dev` and `/sys`.
pub fn mount_kernel_file_systems() -> Result<()> {
    mount_from(INITRAMFS_DIR, Path::new(AGENT_DIR), MsFlags::MS_BIND)?;
    for (kind, target, options) in OPTIONAL {
        mount_at(kind, kind, target, options).ok();
    }
    for (name, target) in [
        ("fd", ""),
        ("stdin", "/0"),
        ("stdout", "/1"),
        ("stderr", "/2"),
    ] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}"))?;
    }
    Ok(())
}

/// Mounts the job's root, and makes it ours.
pub fn enter_root(job: &Job) -> Result<Option<Scratch>> {
    let scratch = match &job.root {
        Root::Host | Root::Folder => Some(mount_overlay()?),
        Root::Disk { device } => {
            disks::mount_file_system(device, Path::new(NEW_ROOT), How::default())?;
            None
        }
    };
    let has_sysfs = Path::new("/sys/kernel").exists();
    switch_root(if has_sysfs {
        &["/dev", "/proc", "/sys"]
    } else {
        &["/dev", "/proc"]
    })?;
    Ok(scratch)
}

fn mount_overlay() -> Result<Scratch> {
    mount_at("virtiofs", Share::Root.tag(), "/host", "")?;
    mount_at("tmpfs", "scratch", "/scratch", SCRATCH_OPTIONS)?;
    fs::create_dir("/scratch/upper")?;
    fs::create_dir("/scratch/work")?;
    // Without redirects, renaming one of the host's folders fails with EXDEV.
    let options = "lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work,redirect_dir=on";
    mount_at("overlay", "overlay", NEW_ROOT, options)?;
    Ok(Scratch(File::open("/scratch/upper")?))
}

/// Moves the `kept` mounts into the new root, and the new root over the initramfs.
pub fn switch_root(kept: &[&str]) -> Result<()> {
    for path in kept {
        mount_from(
            path,
            Path::new(&format!("{NEW_ROOT}{path}")),
            MsFlags::MS_MOVE,
        )?;
    }
    std::env::set_current_dir(NEW_ROOT)?;
    mount_from(".", Path::new("/"), MsFlags::MS_MOVE)?;
    chroot(".")?;
    Ok(std::env::set_current_dir("/")?)
}

pub fn modules_dir() -> Result<PathBuf> {
    Ok(Path::new("/lib/modules").join(uname()?.release()))
}

/// Mounts the `--rw` folders and the kernel's modules. `owner` is the command's uid and gid.
pub fn mount_shared_folders(job: &Job, (uid, gid): (u32, u32)) -> Result<()> {
    const SHELF: &str = "/dev/.shelf";
    if job.writable.is_empty() && !job.has_modules {
        return Ok(());
    }
    mount_at("virtiofs", Share::Writable.tag(), SHELF, "")?;
    // The file server takes this to say whose the caller's files should appear to be.
    chown(SHELF, Some(uid), Some(gid))?;
    // First, so that its mount point is never created inside a writable folder.
    if job.has_modules {
        mount_from(
            &format!("{SHELF}/{MODULES_ENTRY}"),
            &modules_dir()?,
            MsFlags::MS_BIND,
        )?;
    }
    for (index, target) in job.writable.iter().enumerate() {
        mount_from(
            &format!("{SHELF}/{index}"),
            Path::new(target),
            MsFlags::MS_BIND,
        )?;
    }
    umount2(SHELF, MntFlags::MNT_DETACH)?;
    Ok(fs::remove_dir(SHELF)?)
}
