//! Kernels of the user's own, made here from the parts of Debian's.

use std::fs;

use images::{Cache, Kernel};

use crate::support::{Ran, Scratch, VMPROF};

fn packaged(series: &str) -> Kernel {
    Cache::open()
        .unwrap()
        .kernel(&series.parse().unwrap(), None)
        .unwrap()
}

#[test]
fn a_build_tree_boots_with_its_modules_and_a_pmu_under_kaslr() {
    let (scratch, kernel) = (Scratch::new(), packaged("6.1"));
    scratch.compile("counted.c", "counted", &[]);
    scratch.sh("mkdir -p tree/arch/x86/boot tree/drivers");
    fs::copy(&kernel.image, scratch.path("tree/arch/x86/boot/bzImage")).unwrap();
    let config = kernel
        .image
        .with_file_name(format!("config-{}", kernel.release));
    fs::copy(config, scratch.path("tree/.config")).unwrap();
    let drivers = [
        "virtio_mmio",
        "virtio_console",
        "virtiofs",
        "overlay",
        "cuse",
    ];
    for module in kernel.modules_for(&drivers).unwrap() {
        scratch.write(&format!("tree/drivers/{}.ko", module.name), module.bytes);
    }
    scratch.sh("cd tree; ls drivers/*.ko | sed s/ko$/o/ >modules.order");

    // Debian has xfs, and this tree does not.
    let script = "modprobe cuse; grep -o ^cuse /proc/modules; ! modprobe xfs; ./counted read";
    let ran = scratch
        .vmprof(&["run", "--kernel", "tree", "--kaslr", "sh", "-ec", script])
        .ok();
    let text = ran.text();
    let count = text
        .strip_prefix("cuse\nuser-rdpmc 0\nread-count ")
        .expect(&text);
    assert!(count.trim().parse::<u64>().unwrap() > 100_000);
    assert!(ran.stderr.contains("xfs"), "{}", ran.stderr);
}

#[test]
fn a_kernel_without_its_modules_is_refused_with_the_fix() {
    let (scratch, kernel) = (Scratch::new(), packaged("6.12"));
    fs::copy(&kernel.image, scratch.path("bzImage")).unwrap();
    let mut vmprof = scratch.command(VMPROF);
    vmprof.env("VMPROF_CACHE", scratch.path("cache"));
    let ran = Ran::of(vmprof.args(["run", "--kernel", "bzImage", "true"])).with_status(125);
    assert_eq!(ran.stderr.lines().count(), 1);
    assert!(
        ran.stderr
            .contains("has no virtio_mmio driver; build it in, or give --modules")
    );
}
