//! What the tests, benchmarks and fuzz targets of `profile` share.

pub mod browser;
pub mod builder;
pub mod every_view;
pub mod framing;
pub mod process;
pub mod scripts;
pub mod stripped;
pub mod waits;

use std::process::Command;

/// A file of one of the packages in `web/package.json`.
pub fn node_module(path: &str) -> String {
    let path = format!("{}/../web/node_modules/{path}", env!("CARGO_MANIFEST_DIR"));
    assert!(
        std::fs::exists(&path).unwrap(),
        "no {path}; `make test` installs it"
    );
    path
}

/// Runs a shell script in `folder`, and returns what it printed.
#[track_caller]
pub fn sh(folder: &std::path::Path, script: &str) -> String {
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
    String::from_utf8_lossy(&output.stdout).into_owned()
}
