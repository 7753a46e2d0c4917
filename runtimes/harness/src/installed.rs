//! Where the runtimes under test are.

use std::path::{Path, PathBuf};
use std::process::Command;

/// The folder of the system's own programs.
pub fn system() -> PathBuf {
    "/usr/bin".into()
}

/// The `bin` folder of a conda-forge package such as `python=3.12`, which is installed at first use.
pub fn conda_forge(package: &str) -> PathBuf {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/runtimes");
    let all = std::env::var_os("VMPROF_RUNTIMES").map_or_else(default, PathBuf::from);
    let prefix = std::path::absolute(all.join(package.replace('=', "-"))).unwrap();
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
            .expect("micromamba must be on the PATH, to install other versions of the runtimes");
        assert!(status.success(), "micromamba cannot install {package}");
    }
    prefix.join("bin").canonicalize().unwrap()
}
