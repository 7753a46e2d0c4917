//! Programs that run beside a test, and waiting for them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A program with all its children, which end when this is dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// `folder` is its home, and holds whatever it writes.
    pub fn start(folder: &Path, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let log = folder.join("log");
        let output = File::create(&log).unwrap();
        // A test that is killed drops nothing.
        let mut command = Command::new("timeout");
        command.arg("900").args(words).process_group(0);
        command
            .current_dir(folder)
            .env("HOME", folder)
            .env("TMPDIR", folder);
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output);
        let child = command.spawn().unwrap();
        Self { child, log }
    }

    /// Polls until `find`, given what the program has printed, has something.
    #[track_caller]
    pub fn wait_for<T>(&mut self, mut find: impl FnMut(&str) -> Option<T>) -> T {
        wait_for(|| {
            let log = fs::read_to_string(&self.log).unwrap();
            assert!(
                self.child.try_wait().unwrap().is_none(),
                "the program ended; if it is missing, `make test` installs it\n{log}"
            );
            find(&log).ok_or(log)
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = killpg(
            Pid::from_raw(self.child.id().cast_signed()),
            Signal::SIGKILL,
        );
        _ = self.child.wait();
    }
}

/// Polls until `find` has something.
#[track_caller]
pub(crate) fn wait_for<T>(mut find: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match find() {
            Ok(found) => return found,
            Err(lack) => assert!(start.elapsed() < PATIENCE, "{lack}"),
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
