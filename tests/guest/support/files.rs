//! Compares a shared folder with one of the host's own.

use super::{Ran, Scratch};

/// The same random operations must print the same, and leave the same files.
#[track_caller]
pub fn assert_same_as_on_the_host(seed: u32, steps: u32, options: &[&str]) {
    let scratch = Scratch::new();
    scratch.compile("file_ops.c", "file_ops", &[]);
    scratch.sh("mkdir host guest");
    let script = |folder| format!("cd {folder}; exec ../file_ops {seed} {steps}");
    let on_host = Ran::of(scratch.command("sh").args(["-c", &script("host")])).ok();
    let owner = scratch.sh("echo $(id -u):$(id -g)");
    let run = ["run", "--rw", "guest", "--user", owner.trim()];
    let in_guest = scratch.vmprof(&[&run, options, &["sh", "-c", &script("guest")]].concat());

    let (expected, got) = (on_host.text(), in_guest.ok().text());
    for (number, (expected, got)) in expected.lines().zip(got.lines()).enumerate() {
        assert_eq!(got, expected, "line {number} of seed {seed}, {options:?}");
    }
    assert_eq!(got.len(), expected.len());
    scratch.sh("diff -r --no-dereference host guest");
}
