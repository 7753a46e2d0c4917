//! Decides whether the emulated host starts from a snapshot, and from which.

use anyhow::{Result, anyhow};
use emulated_host::{Guest, Snapshots, Start};
use images::{Cache, Kernel};
use protocol::Spec;

use super::interface::Bootable;
use crate::config::RunConfig;
use crate::units;

const LIMIT_VARIABLE: &str = "VMPROF_SNAPSHOT_LIMIT";
const DEFAULT_LIMIT: &str = "4G";

/// The user's snapshots, and whether any may be kept.
pub fn snapshots(cache: &Cache) -> Result<(Snapshots, bool)> {
    let limit = std::env::var(LIMIT_VARIABLE).ok();
    let limit = limit.as_deref().filter(|limit| !limit.is_empty());
    let limit_bytes = units::size(limit.unwrap_or(DEFAULT_LIMIT))
        .map_err(|fix| anyhow!("cannot use {LIMIT_VARIABLE}; {fix}"))?;
    Ok((Snapshots::of(cache, limit_bytes), limit_bytes > 0))
}

pub fn choose(
    config: &RunConfig,
    (snapshots, may_keep): (Snapshots, bool),
    Bootable {
        spec,
        kernel,
        initramfs,
        ..
    }: Bootable,
) -> Result<Start> {
    // A snapshot would lose the boot's console, and fix the kernel's address.
    let must_boot = config.console.is_some() || config.kaslr && !config.is_deterministic();
    if spec.job_at_boot {
        return Ok(Start::Boot);
    }
    if config.cold || must_boot || !may_keep {
        return Ok(if config.is_deterministic() {
            Start::BootAndRestore
        } else {
            Start::Boot
        });
    }
    let without_sizes = Spec {
        kernel_bytes: 0,
        initramfs_bytes: 0,
        kernel_tables_bytes: 0,
        ..spec.clone()
    };
    let options = (
        postcard::to_stdvec(&without_sizes)?,
        (&kernel.image, &config.modules, config.root_is_image()),
    );
    let contents = (postcard::to_stdvec(spec)?, &kernel.build_id, initramfs);
    let guest = Guest::new(describe(kernel, spec), options, contents);
    Ok(Start::Snapshot(Box::new(snapshots), guest))
}

fn describe(kernel: &Kernel, spec: &Spec) -> String {
    let count = |number: usize, noun| match number {
        1 => format!("1 {noun}"),
        _ => format!("{number} {noun}s"),
    };
    let mut parts = vec![
        kernel.release.clone(),
        count(spec.vcpus.into(), "vCPU"),
        format!("{}M", spec.memory_bytes >> 20),
    ];
    parts.extend((spec.disks > 0).then(|| count(spec.disks, "disk")));
    parts.extend(spec.network.map(|_| "network".into()));
    parts.extend((!spec.is_confined).then(|| "no sandbox".into()));
    parts.extend(spec.pmu.sources.simulates().then(|| "simulated PMU".into()));
    parts.join(", ")
}
