//! Where the runtimes under test are.

use std::path::{Path, PathBuf};
use std::process::Command;

/// The folder of the system's own programs.
pub fn system() -> PathBuf {
    "/usr/bin".into()
}

/// The `bin` folder of Node.js 20 or later: the system's, unless that is older, as Debian 12's is.
pub fn node() -> PathBuf {
    let is_recent = Command::new(system().join("node"))
        .args([
            "-e",
            "process.exit(+(parseInt(process.versions.node) < 20))",
        ])
        .status();
    if is_recent.is_ok_and(|status| status.success()) {
        system()
    } else {
        conda_forge("nodejs=20")
    }
}

/// The `bin` folder of a conda-forge package such as `python=3.12`, which is installed at first use.
pub fn conda_forge(package: &str) -> PathBuf {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/runtimes");
    let all = std::env::var_os("VMPROF_RUNTIMES").map_or_else(default, PathBuf::from);
    let prefix = std::path::absolute(all.join(package.replace('=', "-"))).unwrap();
    // Several tests may want one package at once.
    std::fs::create_dir_all(&all).unwrap();
    let lock = std::fs::File::open(&all).unwrap();
    lock.lock().unwrap();
    if !prefix.join("bin").exists() {
        let status = Command::new("micromamba")
            .args([
                "create",
                "--quiet",
                "--yes",
                "--channel",
                "conda-forge",
                "--prefix",
            ])
            .arg(&prefix)
            .arg(package)
            .status()
            .unwrap_or_else(|_| panic!("this needs micromamba on the PATH, to install {package}"));
        assert!(status.success(), "micromamba cannot install {package}");
    }
    prefix.join("bin").canonicalize().unwrap()
}
