//! A machine with a real KVM for the programs of this one: plain QEMU, with `kvm_amd` loaded.
//!
//! vmprof's emulated host runs only its engine. Here a whole program finds hardware KVM.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use images::{Cache, Initramfs, KernelSpec};

use super::{Ran, Scratch};

const SUCCESS: &str = "the script succeeded";

pub struct NestedMachine<'a> {
    scratch: &'a Scratch,
    files: Initramfs,
}

impl<'a> NestedMachine<'a> {
    /// Starts a command line that records with what [`Self::add_vmprof`] adds.
    pub const RECORD: &'static str =
        "vmprof record --kernel /vmlinux --modules /modules --memory 256M";

    pub fn new(scratch: &'a Scratch) -> Self {
        let mut machine = Self {
            scratch,
            files: Initramfs::new(),
        };
        machine.add_program(Path::new("/bin/busybox"), "/bin/busybox");
        machine
    }

    pub fn add(&mut self, host: &Path, inside: &str) -> &mut Self {
        let mode = host.metadata().unwrap().permissions().mode() & 0o777;
        self.files.file(
            inside,
            mode.try_into().unwrap(),
            &std::fs::read(host).unwrap(),
        );
        self
    }

    /// Adds the program's shared libraries too.
    pub fn add_program(&mut self, host: &Path, inside: &str) -> &mut Self {
        let listing = Ran::of(self.scratch.command("ldd").arg(host)).text();
        for library in listing
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
        {
            self.add(Path::new(library), library);
        }
        self.add(host, inside)
    }

    /// Adds vmprof and a kernel for its guest.
    pub fn add_vmprof(&mut self, vmprof: &Path) -> &mut Self {
        let kernel = Cache::open()
            .unwrap()
            .kernel(&KernelSpec::default(), None)
            .unwrap();
        for module in kernel.modules_for(&["virtio_mmio", "overlay"]).unwrap() {
            self.files.file(
                &format!("/modules/kernel/{}.ko", module.name),
                0o644,
                &module.bytes,
            );
        }
        self.add(&kernel.elf, "/vmlinux")
            .add_program(vmprof, "/bin/vmprof")
    }

    /// Runs a busybox script, which must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(mut self, script: &str) -> String {
        let kernel = Cache::open().unwrap().emulated_host_kernel().unwrap();
        for (order, module) in kernel.modules_for(&["kvm_amd"]).unwrap().iter().enumerate() {
            self.files
                .file(&format!("/kvm/{order}.ko"), 0o644, &module.bytes);
        }
        let init = format!(
            "#!/bin/busybox sh
            busybox mkdir -p /proc /dev /tmp
            busybox mount -t proc proc /proc
            busybox mount -t devtmpfs dev /dev
            busybox --install -s /bin
            for module in /kvm/*; do insmod $module; done
            cd /tmp
            HOME=/tmp sh -e /script </dev/null 2>&1 && echo {SUCCESS}
            # Changing the line's settings waits until its output has been sent.
            stty sane
            reboot -f"
        );
        self.files
            .file("/init", 0o755, init.as_bytes())
            .file("/script", 0o644, script.as_bytes());
        self.scratch.write("nested.cpio", self.files.finish());

        let mut qemu = self.scratch.command("timeout");
        qemu.args([
            "1200",
            "qemu-system-x86_64",
            "-nodefaults",
            "-no-reboot",
            "-display",
            "none",
        ])
        .args([
            "-accel",
            "tcg",
            "-cpu",
            // QEMU 7 gets the flags wrong after CMPXCHG16B.
            "max,-erms,-fsrm,-cx16",
            "-m",
            "2048",
            "-serial",
            "stdio",
        ])
        .args([
            "-append",
            "console=ttyS0 loglevel=1 panic=-1 mitigations=off tsc=reliable",
        ])
        .args(["-initrd", "nested.cpio", "-kernel"])
        .arg(&kernel.elf);
        let console = Ran::of(&mut qemu).ok().text().replace('\r', "");
        let (printed, _) = console
            .split_once(SUCCESS)
            .unwrap_or_else(|| panic!("{console}"));
        printed.to_owned()
    }
}
