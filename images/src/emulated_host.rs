//! The emulated host: QEMU's software CPU with AMD-V, under a stock kernel with `kvm_amd`.
//!
//! vmprof starts its own through the crate `emulated-host`. [`Qemu::command`] serves other programs.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::{Initramfs, Kernel, Module};

const QEMU: &str = "qemu-system-x86_64";
/// The environment variable that names the QEMU to use.
pub const QEMU_VARIABLE: &str = "VMPROF_QEMU";

/// Without fast string moves, libc and the kernel copy by words, which emulates eight times faster.
/// MPX and protection keys would only add state to switch at each exit.
const CPU: &str = "max,-erms,-fsrm,-mpx,-pku";

/// Nothing here runs but the engine, so all that would only make the boot longer is turned off.
/// The engine starts the other CPUs, once the kernel has finished patching itself. Broadcast IPIs
/// would have it patch itself again when the last one starts.
const COMMAND_LINE: &str = "console=ttyS0 loglevel=1 panic=-1 reboot=t rodata=off norandmaps \
    mitigations=off nowatchdog no_timer_check tsc=reliable clocksource=tsc init_on_alloc=0 \
    maxcpus=1 no_ipi_broadcast=1 noreplace-smp \
    cryptomgr.notests audit=0 lsm=capability ipv6.disable=1 i8042.nopnp \
    transparent_hugepage=always rcupdate.rcu_expedited=1 swiotlb=noforce \
    initcall_blacklist=i8042_init,jent_mod_init,load_system_certificate_list,trace_eval_init,\
    tracer_init_tracefs,bpf_tcp_ca_kfunc_init,bpf_dummy_struct_ops_init,bpf_prog_test_run_init,\
    init_encrypted,crypto_kdf108_init,slab_sysfs_init,cmos_init";

#[derive(Debug, thiserror::Error)]
pub enum QemuError {
    #[error(
        "the emulated host needs {QEMU}, which is not on PATH; install it \
         (`apt install qemu-system-x86`) or name it in {QEMU_VARIABLE}"
    )]
    NotOnPath,
    #[error("{QEMU_VARIABLE} names {}, which is not a program; name {QEMU} there", .0.display())]
    NotAProgram(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Qemu {
    path: PathBuf,
    version: OnceLock<Option<String>>,
}

/// One emulated host. The paths may be `/proc/self/fd/N`, for descriptors that QEMU inherits.
pub struct EmulatedHost<'a> {
    pub kernel: &'a Kernel,
    pub initramfs: &'a Path,
    pub cpus: u8,
    pub guest_memory_bytes: u64,
    /// Drive every clock by the count of instructions.
    pub deterministic: bool,
    /// The emulated TSC's rate. The kernel would calibrate it badly on a busy machine.
    pub tsc_khz: u64,
    /// The host kernel's console goes here.
    pub log: &'a Path,
    /// A file that appears as an ivshmem device in PCI slot `window_slot`.
    pub window: &'a Path,
    pub window_bytes: usize,
    pub window_slot: u8,
    /// Bytes written to this I/O port go to QEMU's stdout, and QEMU waits until they have.
    pub doorbell_port: u16,
}

fn is_program(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

impl Qemu {
    /// The program that `VMPROF_QEMU` names, or else the one on `PATH`.
    pub fn find() -> Result<Self, QemuError> {
        if let Some(named) = std::env::var_os(QEMU_VARIABLE).filter(|named| !named.is_empty()) {
            let path = PathBuf::from(named);
            return if is_program(&path) {
                Ok(Self::at(path))
            } else {
                Err(QemuError::NotAProgram(path))
            };
        }
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let mut candidates = std::env::split_paths(&folders).map(|folder| folder.join(QEMU));
        let path = candidates
            .find(|path| is_program(path))
            .ok_or(QemuError::NotOnPath)?;
        Ok(Self::at(path))
    }

    fn at(path: PathBuf) -> Self {
        Self {
            path,
            version: OnceLock::new(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Such as `7.2.22 (Debian 1:7.2+dfsg-7)`, or `None` if the program does not run.
    pub fn version(&self) -> Option<&str> {
        self.version.get_or_init(|| self.ask_version()).as_deref()
    }

    fn ask_version(&self) -> Option<String> {
        let output = Command::new(&self.path).arg("--version").output().ok()?;
        let text = String::from_utf8_lossy(&output.stdout);
        Some(text.lines().next()?.split_once("version ")?.1.to_owned())
    }

    pub fn command(&self, host: &EmulatedHost) -> Command {
        // Beside the guest: the host's kernel, the engine, and page tables for both.
        let memory_mib = (host.guest_memory_bytes + host.guest_memory_bytes / 32) / (1 << 20) + 384;
        let with_path = |option: &str, path: &Path| {
            let mut option = OsString::from(option);
            option.push(path);
            option
        };
        let window = format!(
            "memory-backend-file,id=window,share=on,size={},mem-path=",
            host.window_bytes
        );

        let mut qemu = Command::new(&self.path);
        qemu.args([
            "-nodefaults",
            "-no-user-config",
            "-no-reboot",
            "-display",
            "none",
        ])
        .args(["-machine", "pc", "-accel", "tcg", "-cpu", CPU])
        .args([
            "-smp",
            &host.cpus.to_string(),
            "-m",
            &memory_mib.to_string(),
        ])
        .args([
            "-append",
            &format!("{COMMAND_LINE} tsc_early_khz={}", host.tsc_khz),
        ])
        .args([
            Path::new("-kernel"),
            &host.kernel.elf,
            Path::new("-initrd"),
            host.initramfs,
        ])
        .args([
            "-chardev".into(),
            with_path("file,id=log,append=on,path=", host.log),
        ])
        .args(["-serial", "chardev:log"])
        .args(["-object".into(), with_path(&window, host.window)])
        .args([
            "-device",
            &format!("ivshmem-plain,memdev=window,addr={:#x}", host.window_slot),
        ])
        .args(["-chardev", "stdio,id=doorbell,signal=off"])
        .args([
            "-device",
            &format!(
                "isa-debugcon,chardev=doorbell,iobase={:#x}",
                host.doorbell_port
            ),
        ]);
        if host.deterministic {
            qemu.args(["-icount", "shift=0,sleep=off", "-seed", "1"])
                .args(["-rtc", "base=2020-01-01,clock=vm"]);
        }
        qemu
    }
}

/// An initramfs with `engine` as its init, and `modules` in `modules_dir`, named in load order.
pub fn initramfs(engine: &[u8], modules: Vec<Module>, modules_dir: &str) -> Vec<u8> {
    let mut archive = Initramfs::new();
    archive
        .file("/init", 0o755, engine)
        .char_device("/dev/console", 5, 1)
        .dir(modules_dir);
    for (order, mut module) in modules.into_iter().enumerate() {
        skip_checks(&mut module.bytes);
        archive.file(
            &format!("{modules_dir}/{order:02}-{}", module.name),
            0o644,
            &module.bytes,
        );
    }
    archive.finish()
}

/// Hides a module's signature and its BTF, which take half a second to check under emulation.
fn skip_checks(module: &mut Vec<u8>) {
    const SIGNED: &[u8] = b"~Module signature appended~\n";
    if module.ends_with(SIGNED) {
        module.truncate(module.len() - SIGNED.len());
    }
    // The table of section names is the last thing that holds this string.
    if let Some(name) = memchr::memmem::rfind(module, b".BTF\0") {
        module[name] = b'_';
    }
}
