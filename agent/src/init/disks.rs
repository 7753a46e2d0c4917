//! Mounts the guest's disks, and leaves them clean at the end.

use std::fs;
use std::os::unix::fs::chown;
use std::path::Path;
use std::time::Duration;

use agent::protocol::Disk;
use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};

use crate::clock;

const DEVICE_PATIENCE: Duration = Duration::from_secs(10);
/// The kernel lists only the file systems that it has loaded, and loads these when asked.
const USUAL_KINDS: [&str; 3] = ["ext4", "xfs", "btrfs"];

#[derive(Clone, Copy, Default)]
pub struct How<'a> {
    /// With none, each kind is tried.
    pub kind: Option<&'a str>,
    pub options: &'a str,
    pub read_only: bool,
}

fn await_device(device: &str) -> Result<()> {
    clock::wait_for(DEVICE_PATIENCE, || Path::new(device).exists().then_some(()))
        .with_context(|| format!("the guest has no disk {device}"))
}

/// Mounts the disk, or else its first partition.
pub fn mount_file_system(device: &str, target: &Path, how: How) -> Result<()> {
    await_device(device)?;
    fs::create_dir_all(target).with_context(|| format!("cannot create {target:?} in the guest"))?;
    let known = fs::read_to_string("/proc/filesystems")?;
    let kinds: Vec<_> = match how.kind {
        Some(kind) => vec![kind],
        None => USUAL_KINDS
            .into_iter()
            .chain(known.lines().filter_map(|line| line.strip_prefix('\t')))
            .collect(),
    };
    let mut flags = MsFlags::MS_SILENT;
    flags.set(MsFlags::MS_RDONLY, how.read_only);
    let partition = Some(format!("{device}1")).filter(|path| Path::new(path).exists());
    let mounts = |kind: &str| {
        let mut sources = [device].into_iter().chain(partition.as_deref());
        sources
            .any(|source| mount(Some(source), target, Some(kind), flags, Some(how.options)).is_ok())
    };
    ensure!(
        kinds.into_iter().any(mounts),
        "the image on {device} holds no file system that the guest can mount; make one with mkfs.ext4"
    );
    Ok(())
}

/// Gives the `--disk` devices to the command's user, and mounts those that have a mount point.
pub fn provide(disks: &[Disk], (uid, gid): (u32, u32)) -> Result<()> {
    for Disk {
        device,
        mount_point,
    } in disks
    {
        await_device(device)?;
        chown(device, Some(uid), Some(gid))?;
        if let Some(target) = mount_point {
            mount_file_system(device, Path::new(target), How::default())?;
            // mkfs gives a new file system to root, who alone could then use it.
            if fs::read_dir(target)?
                .flatten()
                .all(|entry| entry.file_name() == "lost+found")
            {
                chown(target, Some(uid), Some(gid)).ok();
            }
        }
    }
    Ok(())
}

/// Writes everything out and leaves every mounted disk clean, as a shutdown would.
pub fn settle() {
    nix::unistd::sync();
    if !Path::new("/dev/vda").exists() {
        return;
    }
    let mounts = fs::read("/proc/mounts").unwrap_or_default();
    for line in String::from_utf8_lossy(&mounts)
        .lines()
        .filter(|line| line.starts_with("/dev/"))
    {
        let target = line
            .split(' ')
            .nth(1)
            .unwrap_or_default()
            .replace("\\040", " ");
        let flags = MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
        // The data is synced already. All that a failure leaves is a journal to replay.
        mount(
            None::<&str>,
            target.as_str(),
            None::<&str>,
            flags,
            None::<&str>,
        )
        .ok();
    }
}
