//! Programs whose debug information is stored in each way that toolchains and distributions have.

mod agreement;
mod answers;
mod machine;
mod mismatched;
mod peers;
mod storage;
mod toolchains;

use std::path::Path;
use std::process::Command;

/// Runs a shell script in `folder`, and returns what it printed.
#[track_caller]
fn sh(folder: &Path, script: &str) -> String {
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}
