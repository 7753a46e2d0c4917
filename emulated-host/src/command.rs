//! QEMU's command line. Every file on it is a descriptor that QEMU inherits.

use std::fs::File;
use std::hash::Hash;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;
use std::process::Command;

use emulated_init::window::{DOORBELL_PORT, WINDOW_BYTES, WINDOW_SLOT};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::faults::Workarounds;
use crate::plugin::Plugin;
use crate::sandbox::Given;
use crate::{Clock, Qemu, Sandbox};

/// Without fast string moves, libc and the kernel copy by words, which emulates eight times faster.
/// MPX and protection keys would only add state to switch at each exit.
const CPU: &str = "max,-erms,-fsrm,-mpx,-pku";

/// Nothing here runs but the engine, so all that would only make the boot longer is turned off.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 loglevel=1 panic=-1 oops=panic reboot=t rodata=off \
    norandmaps mitigations=off nowatchdog no_timer_check tsc=reliable clocksource=tsc \
    init_on_alloc=0 noreplace-smp cryptomgr.notests audit=0 lsm=capability ipv6.disable=1 \
    i8042.nopnp transparent_hugepage=always rcupdate.rcu_expedited=1 swiotlb=noforce \
    initcall_blacklist=i8042_init,jent_mod_init,load_system_certificate_list,trace_eval_init,\
    tracer_init_tracefs,bpf_tcp_ca_kfunc_init,bpf_dummy_struct_ops_init,bpf_prog_test_run_init,\
    init_encrypted,crypto_kdf108_init,slab_sysfs_init,cmos_init,hpet_late_init,hpet_init,\
    init_acpi_pm_clocksource,ftrace_check_for_weak_functions";

/// The emulated machine, as it must be both to save a snapshot and to restore it.
#[derive(Clone, Debug)]
pub struct Hardware {
    pub qemu: Qemu,
    pub clock: Clock,
    pub workarounds: Workarounds,
    pub ram_bytes: u64,
    pub sandbox: Option<Sandbox>,
}

pub enum Contents<'a> {
    Boot {
        kernel: &'a Path,
        initramfs: &'a File,
        /// Where the RAM lies, if it is to be saved.
        ram: Option<&'a File>,
    },
    /// The RAM of a snapshot, which is left unchanged.
    Restore { ram: &'a File, is_on_disk: bool },
}

/// What the front end holds the other end of.
pub struct Connections<'a> {
    pub log: &'a File,
    pub window: &'a File,
    pub monitor: BorrowedFd<'a>,
    pub plugin: Option<&'a Plugin>,
    /// For a guest with a network.
    pub bell: Option<BorrowedFd<'a>>,
}

/// A file in memory, so that nothing is left on disk however vmprof ends.
pub fn memory_file(name: &str, bytes: u64) -> io::Result<File> {
    let file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC)?);
    file.set_len(bytes).map(|()| file)
}

impl Hardware {
    /// Differs between machines that cannot share a snapshot.
    pub fn fingerprint(&self) -> impl Hash {
        let workarounds = format!("{:?}", self.workarounds);
        let qemu = self.qemu.version().to_owned();
        (qemu, self.ram_bytes, workarounds, CPU, KERNEL_ARGUMENTS)
    }

    /// A machine that waits for its monitor, and the descriptors that it must inherit.
    pub fn command(
        &self,
        contents: &Contents,
        to: &Connections,
    ) -> io::Result<(Command, Vec<i32>)> {
        let bell = to.bell.map(|bell| bell.as_raw_fd());
        let mut inherited = Vec::from_iter(bell.into_iter().chain([to.monitor.as_raw_fd()]));
        inherited.extend(to.plugin.into_iter().flat_map(Plugin::descriptors));
        let mut path = |file: &File| {
            inherited.push(file.as_raw_fd());
            format!("/proc/self/fd/{}", file.as_raw_fd())
        };
        let (log, window) = (path(to.log), path(to.window));
        let (ram_bytes, monitor) = (self.ram_bytes, to.monitor.as_raw_fd());
        let mut in_file = |file, share| format!("file,share={share},mem-path={}", path(file));
        let is_read_only = self.qemu.version.maps_read_only_files();
        let ram = match *contents {
            Contents::Boot { ram: None, .. } => "ram".into(),
            Contents::Boot { ram: Some(ram), .. } => in_file(ram, "on"),
            Contents::Restore { ram, .. } if is_read_only => {
                in_file(ram, "off,readonly=on,rom=off")
            }
            Contents::Restore { ram, .. } => in_file(ram, "off"),
        };
        let bell = bell.map(|fd| format!("-chardev socket,id=bell,fd={fd} -serial chardev:bell"));
        let bell = bell.unwrap_or_default();
        let options = format!(
            "-S -nodefaults -no-user-config -no-reboot -display none
            -name vmprof,process=qemu-system-x86
            -machine pc,memory-backend=ram -accel tcg -cpu {CPU} -smp {cpus} -m {ram_bytes}B
            -object memory-backend-{ram},id=ram,size={ram_bytes}
            -chardev file,id=log,append=on,path={log} -serial chardev:log {bell}
            -chardev socket,id=monitor,fd={monitor} -mon chardev=monitor,mode=control
            -object memory-backend-file,id=window,share=on,size={WINDOW_BYTES},mem-path={window}
            -device ivshmem-plain,memdev=window,master=on,addr={WINDOW_SLOT:#x}
            -chardev stdio,id=doorbell,signal=off
            -device isa-debugcon,chardev=doorbell,iobase={DOORBELL_PORT:#x}",
            cpus = self.workarounds.cpus,
        );
        let mut qemu = self.qemu.command();
        qemu.args(options.split_whitespace())
            .args(
                to.plugin
                    .into_iter()
                    .flat_map(|it| it.arguments.split_whitespace()),
            )
            .args(self.clock.qemu_arguments());
        match *contents {
            Contents::Boot {
                kernel, initramfs, ..
            } => {
                let arguments = format!(
                    "{KERNEL_ARGUMENTS} {} {}",
                    self.clock.host_kernel_arguments(),
                    self.workarounds.host_kernel_arguments
                );
                qemu.args(["-append", &arguments, "-initrd", &path(initramfs)])
                    .args([Path::new("-kernel"), kernel])
            }
            // The saved machine had this ROM, which `-kernel` brings.
            Contents::Restore { .. } => qemu.args(["-option-rom", "pvh.bin", "-incoming", "defer"]),
        };
        if let Some(sandbox) = &self.sandbox {
            let given = match *contents {
                Contents::Boot { kernel, .. } => Given::Kernel(kernel),
                Contents::Restore {
                    is_on_disk: false, ..
                } => Given::Nothing,
                Contents::Restore { ram: file, .. } => Given::Snapshot {
                    file,
                    is_writable: !is_read_only,
                },
            };
            sandbox.apply(&mut qemu, &given)?;
        }
        Ok((qemu, inherited))
    }
}
