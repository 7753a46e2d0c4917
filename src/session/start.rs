//! Decides whether the emulated host starts from a snapshot, and from which.

use anyhow::Result;
use emulated_host::{Guest, Start};
use engine::protocol::Spec;
use images::{Cache, Kernel};

use super::boot::Boot;
use crate::options::VmOptions;

pub fn choose(
    vm: &VmOptions,
    cache: &Cache,
    kernel: &Kernel,
    boot: &Boot,
    spec: &Spec,
) -> Result<Start> {
    let (snapshots, may_keep) = crate::host::snapshots(cache)?;
    // A snapshot would lose the boot's console, and fix the kernel's address.
    let must_boot = vm.console.is_some() || vm.kaslr && !vm.deterministic;
    if spec.job_at_boot {
        return Ok(Start::Boot);
    }
    if vm.cold || must_boot || !may_keep {
        return Ok(if vm.deterministic {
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
    let root_is_image = spec.disks > vm.disk.len();
    let options = (
        postcard::to_stdvec(&without_sizes)?,
        (&kernel.image, &vm.modules, root_is_image),
    );
    let contents = (
        postcard::to_stdvec(spec)?,
        &kernel.build_id,
        &boot.initramfs,
    );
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
    parts.join(", ")
}
