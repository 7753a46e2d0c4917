//! A guest that some other VMM runs, inside a [`NestedMachine`] whose clock counts instructions.

use std::path::{Path, PathBuf};

use images::{Cache, Initramfs, Kernel};

use super::nested::NestedMachine;
use super::{Ran, Scratch, VMPROF, workload};

const PARTITION_START: u32 = 2048;

/// Builds one of `tests/full/small-kernels`, which takes minutes the first time, and returns its tree.
pub fn small_kernel(name: &str) -> PathBuf {
    let tree = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-kernel"));
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/full/small-kernels/build.sh");
    Ran::of(Scratch::new().command(script).arg(name).arg(&tree)).ok();
    tree
}

/// The VMM from crates.io, built the first time.
fn alioth() -> PathBuf {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("alioth");
    let mut cargo = Scratch::new().command(env!("CARGO"));
    cargo.args("install alioth-cli --version 0.12.0 --locked --debug --root".split(' '));
    Ran::of(cargo.arg(&root).current_dir("/")).ok();
    root.join("bin/alioth")
}

/// A machine with the shell functions of `tests/workloads/foreign.sh`, and all that they use.
pub struct ForeignHost<'a> {
    scratch: &'a Scratch,
    pub machine: NestedMachine<'a>,
}

impl<'a> ForeignHost<'a> {
    /// The guest's disk has busybox, Debian's Python, the known splits and `programs` of `scratch`.
    pub fn new(scratch: &'a Scratch, kernel: &str, programs: &[&str]) -> Self {
        let kernel = Cache::open()
            .unwrap()
            .kernel(&kernel.parse().unwrap(), None)
            .unwrap();
        let mut machine = NestedMachine::new(scratch);
        machine
            .add_program(Path::new(VMPROF), "/bin/vmprof")
            .add_program(Path::new("/usr/bin/script"), "/bin/script")
            .add_program(
                Path::new("/usr/bin/qemu-system-x86_64"),
                "/bin/qemu-system-x86_64",
            )
            .add(kernel.bzimage.as_ref().unwrap(), "/guest/bzImage")
            .add(&initramfs(scratch, &kernel), "/guest/initramfs")
            .add(&disk(scratch, programs), "/guest/disk.img");
        for firmware in [
            "seabios/bios-256k.bin",
            "qemu/kvmvapic.bin",
            "qemu/linuxboot_dma.bin",
        ] {
            let path = Path::new("/usr/share").join(firmware);
            machine.add(
                &path,
                &format!("/firmware/{}", path.file_name().unwrap().display()),
            );
        }
        Self { scratch, machine }
    }

    pub fn add_alioth(&mut self) {
        self.scratch.sh(&format!("strip -o alioth {:?}", alioth()));
        (self.machine).add_program(&self.scratch.path("alioth"), "/bin/alioth");
    }

    /// Returns what `script` printed. What it leaves in its folder is then in the scratch folder.
    #[track_caller]
    pub fn run(self, script: &str) -> String {
        let functions = std::fs::read_to_string(workload("foreign.sh")).unwrap();
        self.machine
            .run_counting_instructions(&format!("{functions}\n{script}"))
    }
}

fn initramfs(scratch: &Scratch, kernel: &Kernel) -> PathBuf {
    let mut files = Initramfs::new();
    let modules = kernel.modules_for(&["virtio_pci", "virtio_blk", "ext4", "overlay"]);
    for (order, module) in modules.unwrap().iter().enumerate() {
        files.file(&format!("/modules/{order:02}.ko"), 0o644, &module.bytes);
    }
    let init = "#!/bin/busybox sh
        /bin/busybox --install -s /bin
        for module in $(find /modules -type f | sort); do insmod $module; done
        mkdir /new; mount -t devtmpfs dev /dev
        until mount -t ext4 /dev/vda1 /new; do sleep 0.1; done
        mount -t devtmpfs dev /new/dev; mount -t proc proc /new/proc
        mount -t tmpfs tmp /new/tmp; mount -t cgroup2 cgroup /new/cgroup
        stty -echo
        exec switch_root /new /bin/sh -c 'echo booted; while read -r line; do eval \"$line\"; done'";
    files
        .dir("/modules")
        .char_device("/dev/console", 5, 1)
        .file("/init", 0o755, init.as_bytes())
        .file(
            "/bin/busybox",
            0o755,
            &std::fs::read("/bin/busybox").unwrap(),
        );
    scratch.write("guest.cpio", files.finish());
    scratch.path("guest.cpio")
}

/// A raw image with one partition.
fn disk(scratch: &Scratch, programs: &[&str]) -> PathBuf {
    scratch.compile("split.c", "split", &[]);
    let (script, programs) = (workload("split.py"), programs.join(" "));
    scratch.sh(&format!(
        "mkdir -p root/bin root/dev root/proc root/tmp root/cgroup
        cp /bin/busybox split {script:?} {programs} root/bin
        for name in $(busybox --list); do [ -e root/bin/$name ] || ln -s busybox root/bin/$name; done
        libraries=$(ldd /usr/bin/python3 /bin/busybox 2>/dev/null | grep -o '/lib[^ ]*')
        version=$(readlink /usr/bin/python3)
        cp -rL --parents /usr/bin/python3 /usr/lib/$version/encodings /usr/lib/$version/os.py $libraries root
        mkdir root/usr/lib/$version/lib-dynload
        truncate -s 65M disk.img
        mkfs.ext4 -q -d root -E offset={} disk.img 64M",
        PARTITION_START * 512
    ));
    let mut image = std::fs::read(scratch.path("disk.img")).unwrap();
    let linux_partition = [0, 0x83, PARTITION_START, 64 << 11].map(u32::to_le_bytes);
    image[446..462].copy_from_slice(linux_partition.as_flattened());
    image[510..512].copy_from_slice(&[0x55, 0xaa]);
    scratch.write("disk.img", image);
    scratch.path("disk.img")
}
