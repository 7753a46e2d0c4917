//! Runs vmprof as a user would, in a scratch folder.

pub mod cachegrind;
pub mod callgrind;
pub mod files;
pub mod foreign;
pub mod gate;
mod load;
pub mod nested;
pub mod peer;
pub mod posing;
mod recording;
pub mod repeat;
mod scripts;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

pub use load::under_load;
pub use recording::{Frame, Recording, Sample, Waker, share};
use tempfile::TempDir;

pub const VMPROF: &str = env!("CARGO_BIN_EXE_vmprof");
/// The series that every release is tested on.
pub const KERNELS: [&str; 2] = ["6.1", "6.12"];

/// A file in `tests/workloads`.
pub fn workload(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/workloads")
        .join(name)
}

#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// A finished command.
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        Self {
            status: output.status.code(),
            stdout: output.stdout,
            stderr,
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        match command.output() {
            Ok(output) => output.into(),
            Err(error) => panic!("{command:?}: {error}; `make test` installs what tests need"),
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub fn with_status(self, status: i32) -> Self {
        let shown = String::from_utf8_lossy(&self.stdout[..self.stdout.len().min(8000)]);
        assert_eq!(
            self.status,
            Some(status),
            "stdout:\n{shown}\nstderr:\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.with_status(0)
    }
}

/// A folder that is the current directory of every command, and is removed afterwards.
pub struct Scratch {
    folder: TempDir,
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Scratch {
    pub fn new() -> Self {
        use std::os::unix::fs::PermissionsExt;
        let readable = std::fs::Permissions::from_mode(0o755);
        Self {
            folder: tempfile::Builder::new()
                .prefix("vmprof-")
                .permissions(readable)
                .tempdir()
                .unwrap(),
        }
    }

    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// Any program, with no stdin and with Debian's own programs first on its `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut path = std::ffi::OsString::from("/usr/sbin:/usr/bin:/sbin:/bin:");
        path.push(std::env::var_os("PATH").unwrap_or_default());
        let mut command = Command::new(program);
        command
            .current_dir(self.dir())
            .stdin(Stdio::null())
            .env("PATH", path);
        // Cargo's would send every guest program looking for its libraries in the build folder.
        command.env_remove("LD_LIBRARY_PATH");
        // A test's own make is no part of the one that runs the tests.
        command.env_remove("MAKEFLAGS").env_remove("MAKELEVEL");
        command
    }

    #[track_caller]
    pub fn vmprof(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command(VMPROF).args(arguments))
    }

    /// Runs a script on the host, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Ran::of(self.command("sh").args(["-ec", script]))
            .ok()
            .text()
    }

    /// Builds `tests/workloads/SOURCE` as `output`, optimised and with no frame pointers.
    #[track_caller]
    pub fn compile(&self, source: &str, output: &str, flags: &[&str]) {
        let mut gcc = self.command("gcc");
        gcc.args([
            "-O2",
            "-g",
            "-fomit-frame-pointer",
            "-Wall",
            "-Werror",
            "-o",
            output,
        ]);
        Ran::of(gcc.arg(workload(source)).args(flags)).ok();
    }

    /// Runs `vmprof record ARGUMENTS`, which must succeed, and reads `vmprof.data`.
    #[track_caller]
    pub fn record(&self, arguments: &[&str]) -> (Ran, Recording) {
        let ran = self.vmprof(&[&["record"], arguments].concat()).ok();
        (ran, self.read("vmprof.data"))
    }

    /// Records at the highest rate, which gives a test its samples for the least emulated work.
    #[track_caller]
    pub fn record_densely(&self, arguments: &[&str]) -> (Ran, Recording) {
        self.record(&[&["-F", "5000"], arguments].concat())
    }

    /// Makes `cache`, which has the user's kernels, if `with_qemu` the user's QEMU, and no snapshot.
    pub fn own_cache(&self, with_qemu: bool) -> PathBuf {
        let (users, own) = (images::Cache::open().unwrap(), self.path("cache"));
        users.emulated_host_kernel().unwrap();
        users.fetch_qemu(false).unwrap();
        std::fs::create_dir(&own).unwrap();
        let shared = ["kernels", "names", "derived", "locks"];
        for part in shared.into_iter().chain(with_qemu.then_some("qemu")) {
            std::os::unix::fs::symlink(users.dir().join(part), own.join(part)).unwrap();
        }
        own
    }

    #[track_caller]
    pub fn read(&self, file: &str) -> Recording {
        Recording::read(self, file)
    }
}
