//! What the guest boots: its kernel, that kernel's tables, the initramfs and the command line.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use agent::protocol::{AGENT_PATH, CONFIG_PATH, Config, INITRAMFS_DIR, Origin, Role};
use anyhow::{Context, Result, bail, ensure};
use guest_walker::{KernelSymbols, KernelTables, TABLE_FORMAT};
use images::{Cache, Initramfs, Kernel, Module};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, ReadCache};
use profile::ModuleSource;

use crate::code::symbol_table;
use crate::embedded;
use crate::options::VmOptions;

/// 2020-01-01T00:00:00Z, at which every deterministic guest starts.
pub const DETERMINISTIC_EPOCH: Duration = Duration::from_secs(1_577_836_800);
pub const DISK_DRIVER: &str = "virtio_blk";
const MIB: u64 = 1 << 20;
/// What Debian's kernels need beside their image in order to start a small command.
const WORKING_MEMORY: u64 = 40 * MIB;
const MEMORY_PER_VCPU: u64 = 2 * MIB;
/// Linux's own limit, less the terminator.
const COMMAND_LINE_MAX: usize = 2047;

pub struct Boot {
    pub kernel: File,
    pub initramfs: Vec<u8>,
    pub command_line: String,
}

/// The date and the randomness with which this run's guest starts.
pub fn origin(deterministic: bool) -> Result<Origin> {
    let (mut wall_clock, mut random_seed) = (DETERMINISTIC_EPOCH, [0; 32]);
    if !deterministic {
        wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        File::open("/dev/urandom")?.read_exact(&mut random_seed)?;
    }
    Ok(Origin {
        wall_clock_ns: super::nanos(wall_clock),
        random_seed,
    })
}

impl Boot {
    /// `role` is `None` when the user's initrd needs nothing from vmprof.
    pub fn new(vm: &VmOptions, kernel: &Kernel, role: Option<Role>, disks: bool) -> Result<Self> {
        let command_line = checked_length(command_line(vm, role.is_some()))?;
        let mut initramfs = match role {
            Some(role) => initramfs(vm, kernel, role, disks)?,
            None => Vec::new(),
        };
        if let Some(path) = &vm.initrd {
            (File::open(path).and_then(|mut file| file.read_to_end(&mut initramfs)))
                .with_context(|| format!("cannot read --initrd {}", path.display()))?;
        }
        check_memory(vm, kernel, initramfs.len() as u64)?;
        let path = match (&kernel.bzimage, vm.kaslr) {
            (_, false) => &kernel.elf,
            (Some(bzimage), true) => bzimage,
            (None, true) => bail!(
                "--kaslr needs a bzImage, and {} is none",
                kernel.image.display()
            ),
        };
        let kernel = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            kernel,
            initramfs,
            command_line,
        })
    }

    /// They come first, so that the user's own override them.
    pub fn add_hosts_arguments(&mut self, arguments: &str) -> Result<()> {
        self.command_line = checked_length(format!("{arguments} {}", self.command_line))?;
        Ok(())
    }
}

fn command_line(vm: &VmOptions, has_own_init: bool) -> String {
    let own_init = format!("rdinit={AGENT_PATH}");
    let arguments = [
        // A panic resets the machine at once, through the one port that is watched for it.
        Some("console=ttyS0 panic=-1 reboot=k pci=off"),
        // Self-tests and the jitter source's warm-up take half a second of an emulated boot.
        Some("cryptomgr.notests initcall_blacklist=jent_mod_init"),
        // Each byte of the console costs two exits.
        vm.console.is_none().then_some("quiet"),
        has_own_init.then_some(own_init.as_str()),
        vm.deterministic
            .then_some("norandmaps randomize_kstack_offset=off"),
    ];
    let arguments = arguments
        .into_iter()
        .flatten()
        .chain(vm.append.iter().map(|more| more.trim()));
    arguments.collect::<Vec<_>>().join(" ")
}

fn checked_length(line: String) -> Result<String> {
    ensure!(
        line.len() <= COMMAND_LINE_MAX,
        "--append is {} bytes too long for the kernel; shorten it",
        line.len() - COMMAND_LINE_MAX
    );
    Ok(line)
}

fn initramfs(vm: &VmOptions, kernel: &Kernel, mut role: Role, disks: bool) -> Result<Vec<u8>> {
    let mut drivers = vec!["virtio_mmio"];
    match &role {
        Role::Run { .. } => {
            let root_is_image = vm.root.as_ref().is_some_and(|root| !root.is_dir());
            let root = if root_is_image { "ext4" } else { "overlay" };
            drivers.extend(["virtio_console", "virtiofs", root]);
        }
        Role::DiskShim { .. } => drivers.push("ext4"),
        Role::InitrdShim { .. } => {}
    }
    drivers.extend(disks.then_some(DISK_DRIVER));
    let mut archive = Initramfs::new();
    // Rust's runtime opens /dev/null in place of a console that the kernel could not give it.
    archive
        .file(AGENT_PATH, 0o755, embedded::AGENT)
        .char_device("/dev/null", 1, 3);
    let mut load_modules = Vec::new();
    for Module { name, bytes } in kernel.modules_for(&drivers)? {
        let path = format!("{INITRAMFS_DIR}/{name}.ko");
        archive.file(&path, 0o644, &bytes);
        match &mut role {
            Role::Run { job_modules } if name == DISK_DRIVER => job_modules.push(path),
            _ => load_modules.push(path),
        }
    }
    let config = Config { load_modules, role };
    archive.file(CONFIG_PATH, 0o600, &config.to_bytes());
    Ok(archive.finish())
}

/// A kernel with too little memory dies slowly and obscurely, so that is refused beforehand.
fn check_memory(vm: &VmOptions, kernel: &Kernel, initramfs_bytes: u64) -> Result<()> {
    let image =
        image_end(&kernel.elf).with_context(|| format!("cannot read {}", kernel.elf.display()))?;
    // The archive and the files in it are in memory together.
    let needed =
        image + 2 * initramfs_bytes + WORKING_MEMORY + MEMORY_PER_VCPU * u64::from(vm.vcpus);
    ensure!(
        vm.memory >= needed,
        "{}M is too little memory to boot this kernel; give at least `--memory {}M`",
        vm.memory / MIB,
        needed.div_ceil(MIB)
    );
    Ok(())
}

/// The physical address at which the loaded kernel ends.
fn image_end(elf: &Path) -> Result<u64> {
    let file = ReadCache::new(File::open(elf)?);
    let elf = ElfFile64::<Endianness, _>::parse(&file)?;
    let ends = (elf.elf_program_headers().iter()).map(|segment| {
        segment
            .p_paddr(elf.endian())
            .saturating_add(segment.p_memsz(elf.endian()))
    });
    Ok(ends.max().unwrap_or(0).min(u32::MAX.into()))
}

/// What lets a kernel be walked and named.
pub struct KernelFiles {
    pub tables: PathBuf,
    pub symbols: ModuleSource,
}

impl KernelFiles {
    pub fn get(cache: &Cache, kernel: &Kernel) -> Result<Self> {
        let key = |kind| format!("{}-{TABLE_FORMAT}.{kind}", kernel.build_id);
        let build = || {
            KernelTables::build(&fs::read(&kernel.elf)?)
                .with_context(|| format!("cannot profile {}", kernel.image.display()))
        };
        let mut built_symbols = None;
        let tables = cache.get_or_build(&key("tables"), || {
            let (tables, symbols) = build()?;
            built_symbols = Some(symbols);
            anyhow::Ok(tables.as_bytes().to_vec())
        })?;
        let symbols = cache.get_or_build(&key("symbols"), || {
            let symbols = built_symbols.map_or_else(|| build().map(|(_, symbols)| symbols), Ok)?;
            anyhow::Ok(symbols.to_bytes())
        })?;
        let symbols = ModuleSource::Kernel {
            symbols: symbol_table(&KernelSymbols::from_bytes(&fs::read(symbols)?)?.symbols),
            build_id: hex::decode(&kernel.build_id)?,
            vmlinux: kernel
                .debug_elf
                .as_ref()
                .and_then(|path| Some(File::open(path).ok()?.into())),
        };
        Ok(Self { tables, symbols })
    }
}
