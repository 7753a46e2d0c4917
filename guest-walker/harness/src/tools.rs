//! Compilers and a disassembler.

use std::path::Path;
use std::process::Command;

use iced_x86::{Decoder, DecoderOptions, Instruction};

/// Runs a shell command in `folder`, and fails the test if it fails.
///
/// `$WORKLOADS` and `$PROGRAMS` are the folders of the sources.
pub fn shell(folder: &Path, command: &str) {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let output = Command::new("sh")
        .args(["-ec", command])
        .current_dir(folder)
        .env("WORKLOADS", package.join("../../tests/workloads/stacks"))
        .env("PROGRAMS", package.join("programs"))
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
