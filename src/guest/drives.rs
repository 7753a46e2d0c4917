//! Which disks a guest has, and what it calls them.

use agent::protocol::Disk;
use anyhow::{Context, Result, bail, ensure};

use crate::config::{DiskOption, RunConfig};

/// The machine has interrupt pins for these, the network, the agent's port and the two file shares.
const MAX_DISKS: usize = 16;

/// Returns the disks, of which a root image is the last.
pub fn check_combinations(config: &RunConfig) -> Result<Vec<DiskOption>> {
    ensure!(
        config.initrd.is_none() || config.no_agent,
        "--initrd boots your own init; add --no-agent"
    );
    let mounts = config.disk.iter().any(|disk| disk.mount_point.is_some());
    ensure!(
        !(mounts && config.no_agent),
        "mount= needs the agent; with --no-agent, mount the disk in your init"
    );
    let mut disks = config.disk.clone();
    match &config.root {
        Some(root) if root.is_dir() => {
            ensure!(
                !config.no_agent,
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
    if config.no_agent && config.initrd.is_none() && disks.is_empty() {
        bail!("--no-agent has no init to boot; add --initrd FILE or --disk FILE");
    }
    Ok(disks)
}

/// The guest's name for its root image, or else for its first disk.
pub fn root_device(config: &RunConfig) -> String {
    let index = if config.root.is_some() {
        config.disk.len()
    } else {
        0
    };
    format!("/dev/vd{}", ('a'..='z').nth(index).unwrap_or('z'))
}

/// Each `--disk` as the guest knows it.
pub fn guest_disks(config: &RunConfig) -> Vec<Disk> {
    let disk = |(letter, option): (char, &DiskOption)| Disk {
        device: format!("/dev/vd{letter}"),
        mount_point: option.mount_point.clone().map(Into::into),
    };
    ('a'..='z').zip(&config.disk).map(disk).collect()
}
