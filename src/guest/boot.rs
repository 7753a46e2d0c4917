//! What the guest boots: its kernel, the initramfs and the command line.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, SystemTime};

use agent::protocol::{AGENT_PATH, CONFIG_PATH, Config, INITRAMFS_DIR, Origin, Role};
use anyhow::{Context, Result, bail, ensure};
use images::{Initramfs, Kernel, Module};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, ReadCache};

use super::drives::root_device;
use crate::config::RunConfig;
use crate::embedded;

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
pub fn origin(seed: Option<u64>) -> Result<Origin> {
    let (mut wall_clock, mut random_seed) = (DETERMINISTIC_EPOCH, [0; 32]);
    if let Some(seed) = seed {
        random_seed[..size_of::<u64>()].copy_from_slice(&seed.to_le_bytes());
    } else {
        wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        File::open("/dev/urandom")?.read_exact(&mut random_seed)?;
    }
    Ok(Origin {
        wall_clock_ns: crate::units::nanos(wall_clock),
        random_seed,
    })
}

impl Boot {
    pub fn new(
        config: &RunConfig,
        kernel: &Kernel,
        origin: Origin,
        disks: bool,
        slow_exits: bool,
    ) -> Result<Self> {
        let role = role(config, origin);
        let command_line = checked_length(command_line(config, role.is_some(), slow_exits))?;
        let mut initramfs = match role {
            Some(role) => initramfs(config, kernel, role, disks)?,
            None => Vec::new(),
        };
        if let Some(path) = &config.initrd {
            (File::open(path).and_then(|mut file| file.read_to_end(&mut initramfs)))
                .with_context(|| format!("cannot read --initrd {}", path.display()))?;
        }
        check_memory(config, kernel, initramfs.len() as u64)?;
        let path = match (&kernel.bzimage, config.kaslr) {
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

/// In front of the user's own init stands nothing, unless devices need their modules.
fn role(config: &RunConfig, origin: Origin) -> Option<Role> {
    match (config.no_agent, &config.initrd) {
        (false, _) => Some(Role::Run {
            job_modules: Vec::new(),
        }),
        (true, Some(_)) => {
            (!config.disk.is_empty() || config.root.is_some() || config.has_network())
                .then_some(Role::InitrdShim { origin })
        }
        (true, None) => Some(Role::DiskShim {
            device: root_device(config),
            origin,
        }),
    }
}

fn command_line(config: &RunConfig, has_own_init: bool, slow_exits: bool) -> String {
    let own_init = format!("rdinit={AGENT_PATH}");
    let arguments = [
        // A panic resets the machine at once, through the one port that is watched for it.
        Some("console=ttyS0 panic=-1 reboot=k pci=off"),
        // Self-tests and the jitter source's warm-up take half a second of an emulated boot.
        Some("cryptomgr.notests initcall_blacklist=jent_mod_init"),
        // Each byte of the console costs two exits.
        config.console.is_none().then_some("quiet"),
        has_own_init.then_some(own_init.as_str()),
        config
            .is_deterministic()
            .then_some("norandmaps randomize_kstack_offset=off"),
        // An emulated PMI takes about as long as the period of perf's default 4000 Hz, so the guest
        // would profile little but its own handler. perf lowers its default to this limit by itself.
        (slow_exits && config.offers_pmu())
            .then_some("sysctl.kernel.perf_event_max_sample_rate=1000"),
    ];
    let arguments = arguments
        .into_iter()
        .flatten()
        .chain(config.append.iter().map(|more| more.trim()));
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

fn initramfs(config: &RunConfig, kernel: &Kernel, mut role: Role, disks: bool) -> Result<Vec<u8>> {
    let mut drivers = vec!["virtio_mmio"];
    match &role {
        Role::Run { .. } => {
            let root = if config.root_is_image() {
                "ext4"
            } else {
                "overlay"
            };
            drivers.extend(["virtio_console", "virtiofs", root]);
        }
        Role::DiskShim { .. } => drivers.push("ext4"),
        Role::InitrdShim { .. } => {}
    }
    drivers.extend(disks.then_some(DISK_DRIVER));
    drivers.extend(config.has_network().then_some("virtio_net"));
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
fn check_memory(config: &RunConfig, kernel: &Kernel, initramfs_bytes: u64) -> Result<()> {
    let image =
        image_end(&kernel.elf).with_context(|| format!("cannot read {}", kernel.elf.display()))?;
    // The archive and the files in it are in memory together.
    let needed =
        image + 2 * initramfs_bytes + WORKING_MEMORY + MEMORY_PER_VCPU * u64::from(config.vcpus);
    ensure!(
        config.memory >= needed,
        "{}M is too little memory to boot this kernel; give at least `--memory {}M`",
        config.memory / MIB,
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
