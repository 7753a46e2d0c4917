//! What QEMU is confined by: its own seccomp filter, and where its files are known, Landlock.

use std::fs::{self, File};
use std::io::{self, Read};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use crate::{Origin, Qemu};

const ARGUMENTS: [&str; 2] = [
    "-sandbox",
    "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
];
/// The newest that vmprof was tested with. An older kernel enforces the part that it has.
const LANDLOCK: ABI = ABI::V9;
/// Where a distribution's QEMU has its program, libraries and firmware.
const SYSTEM_FILES: [&str; 4] = ["/usr", "/lib", "/lib64", "/etc/ld.so.cache"];

/// Why a part of the sandbox is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Lack {
    #[error("this kernel has no seccomp filters; use one with CONFIG_SECCOMP_FILTER")]
    Seccomp,
    #[error("this QEMU was built without seccomp; use the one that vmprof fetches")]
    QemusFilter,
    #[error("this kernel has no Landlock; use Linux 5.13 or later, with landlock in `lsm=`")]
    Landlock,
    #[error(
        "vmprof cannot tell which files this QEMU needs; use the one that it fetches, or one from /usr"
    )]
    UnknownFiles,
}

#[derive(Clone, Debug)]
pub struct Sandbox {
    /// Keeps it from starting programs, and from gaining rights.
    pub filter: Result<(), Lack>,
    /// All that it may read, beside what a run gives it.
    pub files: Result<Vec<PathBuf>, Lack>,
}

/// The file on disk that a run has QEMU open.
pub enum Given<'a> {
    Kernel(&'a Path),
    Snapshot { file: &'a File, is_writable: bool },
    Nothing,
}

impl Sandbox {
    pub fn of(qemu: &Qemu) -> Self {
        if let Origin::Fetched(stored) = &qemu.origin {
            return Self::of_fetched(vec![stored.dir.clone()]);
        }
        // A script may do anything each time that it is run, so it is not asked.
        if !is_elf(qemu.path()) {
            return Self::on_this_kernel(true, Err(Lack::UnknownFiles));
        }
        let files = is_distributions(qemu.path()).then(|| SYSTEM_FILES.map(Into::into).into());
        Self::on_this_kernel(takes_arguments(qemu), files.ok_or(Lack::UnknownFiles))
    }

    /// For Debian's QEMU, which vmprof keeps with all its `files`.
    pub fn of_fetched(files: Vec<PathBuf>) -> Self {
        Self::on_this_kernel(true, Ok(files))
    }

    fn on_this_kernel(has_filter: bool, files: Result<Vec<PathBuf>, Lack>) -> Self {
        Self {
            filter: match (engine::host_has_seccomp(), has_filter) {
                (false, _) => Err(Lack::Seccomp),
                (true, false) => Err(Lack::QemusFilter),
                (true, true) => Ok(()),
            },
            files: if has_landlock() {
                files
            } else {
                Err(Lack::Landlock)
            },
        }
    }

    pub(crate) fn apply(&self, qemu: &mut Command, given: &Given) -> io::Result<()> {
        if self.filter.is_ok() {
            qemu.args(ARGUMENTS);
        }
        let Ok(files) = &self.files else {
            return Ok(());
        };
        let mut ruleset = Some(ruleset(files, given).map_err(io::Error::other)?);
        let no_sockets =
            (self.filter.is_ok().then(no_sockets).transpose()).map_err(io::Error::other)?;
        let enter = move || {
            ruleset.take().map(restrict_child).transpose()?;
            let filtered = no_sockets.as_deref().map(seccompiler::apply_filter);
            (filtered.transpose().map(drop)).map_err(|_| io::Error::last_os_error())
        };
        // SAFETY: all is built beforehand, so between fork and exec there are only system calls.
        unsafe { qemu.pre_exec(enter) };
        Ok(())
    }
}

fn is_elf(program: &Path) -> bool {
    let mut magic = [0; 4];
    let read = File::open(program).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && &magic == b"\x7fELF"
}

/// What is in `/usr/local` may have its libraries anywhere.
fn is_distributions(program: &Path) -> bool {
    fs::canonicalize(program)
        .is_ok_and(|it| it.starts_with("/usr") && !it.starts_with("/usr/local"))
}

fn takes_arguments(qemu: &Qemu) -> bool {
    let mut command = qemu.command();
    let answer = (command
        .args(ARGUMENTS)
        .arg("--version")
        .stdin(Stdio::null()))
    .output();
    answer.is_ok_and(|answer| answer.status.success())
}

fn has_landlock() -> bool {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    (strict
        .handle_access(AccessFs::ReadFile)
        .and_then(Ruleset::create))
    .is_ok()
}

/// Files in memory, which are all that QEMU writes, lie outside Landlock.
fn ruleset(files: &[PathBuf], given: &Given) -> Result<RulesetCreated, RulesetError> {
    let read = AccessFs::from_read(LANDLOCK);
    let ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(LANDLOCK))?
        .handle_access(AccessNet::from_all(LANDLOCK))?
        .scope(Scope::from_all(LANDLOCK))?
        .create()?
        .add_rules(path_beneath_rules(files, read))?;
    match *given {
        Given::Kernel(path) => ruleset.add_rules(path_beneath_rules([path], read)),
        Given::Nothing => Ok(ruleset),
        Given::Snapshot { file, is_writable } => {
            let mut access = BitFlags::from(AccessFs::ReadFile);
            access.set(AccessFs::WriteFile, is_writable);
            ruleset.add_rule(PathBeneath::new(file.as_fd(), access))
        }
    }
}

/// The simulator finds QEMU's RAM in this process's map, which only the child can name.
fn restrict_child(ruleset: RulesetCreated) -> io::Result<()> {
    // It stays open in QEMU, or Linux could forget the very inode that the rule is for.
    let map = ManuallyDrop::new(open(c"/proc/self/maps", OFlag::O_PATH, Mode::empty())?);
    let ruleset = ruleset.add_rule(PathBeneath::new(map.as_fd(), AccessFs::ReadFile));
    (ruleset.and_then(RulesetCreated::restrict_self).map(drop))
        .map_err(|_| io::Error::last_os_error())
}

/// QEMU's own filter allows sockets, and Landlock governs only some kinds.
fn no_sockets() -> Result<BpfProgram, seccompiler::BackendError> {
    let calls = [
        libc::SYS_socket,
        libc::SYS_socketpair,
        libc::SYS_io_uring_setup,
    ]
    .map(|call| (call, Vec::new()));
    let refusal = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
    SeccompFilter::new(
        calls.into(),
        SeccompAction::Allow,
        refusal,
        TargetArch::x86_64,
    )?
    .try_into()
}
