//! A machine with a real KVM for the programs of this one: plain QEMU, with `kvm_amd` loaded.
//!
//! vmprof's emulated host runs only its engine. Here a whole program finds hardware KVM.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use images::{Cache, Initramfs, Kernel, KernelSpec, Module};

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
        for module in kernel
            .modules_for(&["virtio_mmio", "overlay", "virtio_blk", "virtio_net"])
            .unwrap()
        {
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
        self.add_modules(kernel.modules_for(&["kvm_amd"]).unwrap());
        // QEMU 7 gets the flags wrong after CMPXCHG16B.
        let options = "-cpu max,-erms,-fsrm,-cx16 -m 2048";
        self.boot(
            Command::new("qemu-system-x86_64").args(options.split(' ')),
            &kernel,
            "",
            script,
        )
    }

    /// The same in the QEMU that vmprof fetches, with 8 GiB and a nanosecond for each instruction. What the
    /// script leaves in its folder is then in the scratch folder.
    #[track_caller]
    pub fn run_counting_instructions(mut self, script: &str) -> String {
        let (cache, scratch) = (Cache::open().unwrap(), self.scratch);
        let kernel = cache.emulated_host_kernel().unwrap();
        let mut modules = kernel
            .modules_for(&["virtio_pci", "virtio_blk", "kvm_amd"])
            .unwrap();
        let (kvm_amd, vmlinux) = (
            modules.last_mut().unwrap(),
            std::fs::read(&kernel.elf).unwrap(),
        );
        emulated_host::exit_after_each_injection(&mut kvm_amd.bytes, &vmlinux).unwrap();
        // Its signature no longer fits, and a module without one is let in.
        kvm_amd.bytes.pop();
        self.add_modules(modules);

        scratch.sh("truncate -s 256M left.tar");
        let options = "-cpu max,-erms,-fsrm,-mpx,-pku -m 8G -icount shift=0,sleep=on -drive";
        let mut qemu = cache.fetch_qemu(false).unwrap().command();
        (qemu.args(options.split(' '))).arg(format!(
            "format=raw,if=virtio,file={}",
            scratch.path("left.tar").display()
        ));
        let arguments = "tsc_early_khz=1000000 transparent_hugepage=always";
        let script =
            format!("trap '[ $? = 0 ] || tail *.err; tar -cf /dev/vda .; sync' EXIT\n{script}");
        let printed = self.boot(&qemu, &kernel, arguments, &script);
        scratch.sh("tar -xf left.tar");
        printed
    }

    fn add_modules(&mut self, modules: Vec<Module>) {
        for (order, module) in modules.iter().enumerate() {
            (self.files).file(&format!("/kvm/{order:02}.ko"), 0o644, &module.bytes);
        }
    }

    #[track_caller]
    fn boot(mut self, qemu: &Command, kernel: &Kernel, arguments: &str, script: &str) -> String {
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

        let options = "-nodefaults -no-reboot -display none -accel tcg";
        let arguments =
            format!("console=ttyS0 loglevel=1 panic=-1 mitigations=off tsc=reliable {arguments}");
        // In a file, it can be followed while a test hangs.
        let log = self.scratch.path("nested.log");
        let mut limited = self.scratch.command("timeout");
        (limited
            .arg("2400")
            .arg(qemu.get_program())
            .args(qemu.get_args()))
        .args(options.split(' '))
        .args(["-serial", &format!("file:{}", log.display()), "-initrd"])
        .arg(self.scratch.path("nested.cpio"))
        .args(["-append", &arguments, "-kernel"])
        .arg(&kernel.elf);
        limited.current_dir(qemu.get_current_dir().unwrap_or(self.scratch.dir()));
        let ran = Ran::of(&mut limited);
        let console =
            String::from_utf8_lossy(&std::fs::read(log).unwrap_or_default()).replace('\r', "");
        let (printed, _) = console
            .split_once(SUCCESS)
            .unwrap_or_else(|| panic!("{console}{}", ran.stderr));
        printed.to_owned()
    }
}
