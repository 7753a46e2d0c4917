//! The fetched QEMU. It lies under `qemu/` with its own loader, libraries and firmware, so it needs
//! nothing of this machine's distribution.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Cache;
use crate::archive::Fetcher;
use crate::cache::FETCH_LOCK;
use crate::cache::{DAY, age};
use crate::error::{During, Error};
use crate::package::numbers;
use crate::repository::download_progress;
use crate::store::file_names;

/// The release of Debian whose QEMU is tested: 10.0.
const SUITES: [&str; 2] = ["trixie", "trixie-security"];
const PACKAGE: &str = "qemu-system-x86";
const PROGRAM: &str = "qemu-system-x86_64";
const LOADER: &str = "ld-linux-x86-64.so.2";
const PACKAGED_LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
const FIRMWARE: [&str; 3] = [
    "usr/share/seabios/bios-256k.bin",
    "usr/share/qemu/kvmvapic.bin",
    "usr/share/qemu/pvh.bin",
];
const VERSION_FILE: &str = "version";
const FAILURE_FILE: &str = "qemu/last-failure";

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredQemu {
    /// Such as `10.0.13 (Debian 1:10.0.13+ds-0+deb13u1)`.
    pub version: String,
    pub dir: PathBuf,
}

impl StoredQemu {
    pub fn program(&self) -> PathBuf {
        self.dir.join(PROGRAM)
    }

    pub fn command(&self) -> Command {
        let mut command = loader(&self.dir);
        command.arg(self.program()).arg("-L").arg(&self.dir);
        command
    }
}

/// Starts the program that is named next with the libraries in `dir`.
fn loader(dir: &Path) -> Command {
    let mut loader = Command::new(dir.join(LOADER));
    // A path could hold the characters that separate a list's entries.
    loader.current_dir(dir).env_remove("LD_PRELOAD");
    loader.args(["--inhibit-cache", "--library-path", "."]);
    loader
}

impl Cache {
    /// The newest QEMU that has been fetched.
    pub fn stored_qemu(&self) -> Option<StoredQemu> {
        let folder = self.dir().join("qemu");
        let describe = |name| {
            let dir = folder.join(name);
            let version = fs::read_to_string(dir.join(VERSION_FILE)).ok()?;
            Some(StoredQemu { version, dir })
        };
        let stored = file_names(&folder).into_iter().filter_map(describe);
        stored.max_by_key(|qemu| numbers(&qemu.version))
    }

    /// Whether there is no QEMU yet, and nothing speaks against fetching one.
    pub fn would_fetch_qemu(&self) -> bool {
        self.stored_qemu().is_none() && self.recent_qemu_failure().is_none()
    }

    /// Why [`Self::fetch_qemu`] failed, if it did within the last day.
    pub fn recent_qemu_failure(&self) -> Option<String> {
        let path = self.dir().join(FAILURE_FILE);
        fs::read_to_string(&path)
            .ok()
            .filter(|_| age(&path) < Some(DAY))
    }

    /// Fetches QEMU unless it is cached. With `update`, fetches the newest on offer.
    pub fn fetch_qemu(&self, update: bool) -> Result<StoredQemu, Error> {
        let _lock = self.lock(FETCH_LOCK, || {
            eprintln!("vmprof: waiting for another vmprof to finish fetching");
        })?;
        if !update && let Some(stored) = self.stored_qemu() {
            return Ok(stored);
        }
        let scratch = self.staging(FETCH_LOCK)?;
        self.store_qemu(scratch.path()).map_err(|error| {
            let error = match error {
                Error::Apt { program, message } => {
                    Error::Qemu(format!("{program} said {message:?}"))
                }
                other => other,
            };
            // Forgetting it only costs another attempt.
            let _ = fs::create_dir_all(self.dir().join("qemu"))
                .and_then(|()| fs::write(self.dir().join(FAILURE_FILE), error.to_string()));
            error
        })
    }

    fn store_qemu(&self, scratch: &Path) -> Result<StoredQemu, Error> {
        let repository = Fetcher::choose()?.open(&SUITES.map(str::to_owned), scratch)?;
        let packages = repository.with_dependencies(PACKAGE)?;
        let progress = download_progress("QEMU", packages.iter().map(|it| it.size).sum());
        let (packaged, staged) = (scratch.join("packaged"), scratch.join("entry"));
        repository.unpack(&packages, &packaged, &progress)?;

        keep_what_is_needed(&packaged, &staged)?;
        let banner = output(loader(&staged).args([&format!("./{PROGRAM}"), "--version"]))?;
        let (_, version) = (banner.lines().next())
            .and_then(|line| line.split_once("version "))
            .ok_or_else(|| Error::Qemu("it states no version".into()))?;
        fs::write(staged.join(VERSION_FILE), version).writing_cache(scratch)?;
        let name: Vec<_> = numbers(version).iter().map(ToString::to_string).collect();
        let dir = self.dir().join("qemu").join(name.join("."));
        if !dir.exists() {
            self.publish(&staged, &dir)?;
        }
        let version = version.to_owned();
        Ok(StoredQemu { version, dir })
    }
}

/// Copies the program and what it loads, which is a quarter of the packages, into one folder.
fn keep_what_is_needed(packaged: &Path, into: &Path) -> Result<(), Error> {
    let libraries = packaged.join(PACKAGED_LIBRARIES);
    let program = packaged.join("usr/bin").join(PROGRAM);
    let listing = output(loader(&libraries).arg("--list").arg(&program))?;
    let loaded = (listing.lines())
        .filter_map(|line| line.trim().split_once(" => "))
        .filter_map(|(name, _)| Some(libraries.join(Path::new(name).file_name()?)));
    let firmware = FIRMWARE.iter().map(|path| packaged.join(path));
    fs::create_dir(into).writing_cache(into)?;
    for file in loaded
        .chain(firmware)
        .chain([libraries.join(LOADER), program])
    {
        let name = file.file_name().unwrap_or_default();
        fs::copy(&file, into.join(name)).during("copy", &file)?;
    }
    Ok(())
}

fn output(command: &mut Command) -> Result<String, Error> {
    let ran = command.output();
    let ran = ran.during("run", Path::new(command.get_program()))?;
    if ran.status.success() {
        return Ok(String::from_utf8_lossy(&ran.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&ran.stderr);
    Err(Error::Qemu(format!("it does not run: {:?}", said.trim())))
}
