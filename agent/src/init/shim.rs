//! Hands PID 1 over to the user's own init, leaving nothing of vmprof running.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use agent::protocol::INITRAMFS_DIR;
use anyhow::{Context, Result};
use nix::mount::umount;

use crate::disks::{self, How};
use crate::mounts::{self, NEW_ROOT};

/// Where the kernel itself looks on a root file system.
const DISK_INITS: [&str; 4] = ["/sbin/init", "/etc/init", "/bin/init", "/bin/sh"];

pub fn become_initrd_init() -> Result<ExitCode> {
    fs::remove_dir_all(INITRAMFS_DIR)?;
    execute_first(&["/init", "/sbin/init"])
}

pub fn become_disk_init(device: &str) -> Result<ExitCode> {
    mounts::mount_devices()?;
    let command_line = fs::read_to_string("/proc/cmdline")?;
    let words: Vec<_> = command_line
        .split_whitespace()
        .take_while(|&word| word != "--")
        .collect();
    let value = |prefix| {
        words
            .iter()
            .rev()
            .find_map(|word| word.strip_prefix::<&str>(prefix))
    };
    let device = value("root=")
        .filter(|root| root.starts_with("/dev/"))
        .unwrap_or(device);
    let how = How {
        kind: value("rootfstype="),
        options: value("rootflags=").unwrap_or_default(),
        read_only: words.iter().rfind(|word| ["ro", "rw"].contains(word)) == Some(&"ro"),
    };
    disks::mount_file_system(device, Path::new(NEW_ROOT), how)?;
    umount("/proc")?;
    mounts::switch_root(&["/dev"])?;
    match value("init=") {
        Some(init) => execute_first(&[init]),
        None => execute_first(&DISK_INITS),
    }
}

fn execute_first(candidates: &[&str]) -> Result<ExitCode> {
    let init = candidates
        .iter()
        .find(|path| Path::new(path).exists())
        .with_context(|| {
            format!(
                "the guest has no init: there is no {}",
                candidates.join(" or ")
            )
        })?;
    let error = Command::new(init).args(env::args_os().skip(1)).exec();
    Err(error).with_context(|| format!("cannot execute {init}"))
}
