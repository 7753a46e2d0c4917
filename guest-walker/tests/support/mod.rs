//! What the tests and benchmarks share: compilers, a traced process and a guest under QEMU.

#![allow(dead_code, reason = "each test binary uses a part")]

pub mod allocations;
pub mod hostile;
pub mod moments;
pub mod qemu;
pub mod register;
pub mod synthetic;
pub mod traced;

use std::path::{Path, PathBuf};
use std::process::Command;

use iced_x86::{Decoder, DecoderOptions, Instruction};

/// Runs a shell command in `folder`, and fails the test if it fails.
///
/// `$WORKLOADS` and `$PROGRAMS` are the folders of the sources.
pub fn shell(folder: &Path, command: &str) {
    // By way of the parent folder, since the fuzz targets' package uses this too.
    let package = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../guest-walker");
    let output = Command::new("sh")
        .args(["-ec", command])
        .current_dir(folder)
        .env("WORKLOADS", package.join("../tests/workloads/stacks"))
        .env("PROGRAMS", package.join("tests/programs"))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{command}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
}

pub fn decode(code: &[u8], address: u64) -> Instruction {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode()
}
