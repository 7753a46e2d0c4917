//! vmprof as users get it: installed from git or from a package, and on another QEMU.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use crate::support::{Ran, Sample, Scratch, VMPROF, repeat, share};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const NOBODY: u32 = 65_534;

/// Profiles a program as a user who is not root and has no cache yet, in a folder with spaces, with
/// no QEMU on the `PATH`.
fn does_the_main_job(scratch: &Scratch, vmprof: &Path) {
    scratch.sh("mkdir programs; ln -s /usr/bin/* programs; rm programs/qemu-*");
    let home = scratch.path("my home");
    std::fs::create_dir(&home).unwrap();
    std::fs::set_permissions(&home, PermissionsExt::from_mode(0o777)).unwrap();
    scratch.compile("split.c", "my home/my program", &[]);
    let as_user = |arguments: &[&str]| {
        let mut command = scratch.command(vmprof);
        command
            .args(arguments)
            .current_dir(&home)
            .env("PATH", scratch.path("programs"))
            .env("HOME", &home);
        command
            .env_remove("VMPROF_CACHE")
            .env_remove("VMPROF_QEMU")
            .env_remove("XDG_CACHE_HOME");
        if nix::unistd::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Ran::of(&mut command).ok().text()
    };
    as_user(&["record", "--guest-user", "--", "./my program", "0.1", "0.1"]);
    let folded = as_user(&["export", "--format", "folded"]);
    assert!(folded.contains(";main;three_tenths;leaf "), "{folded}");
    assert!(
        folded
            .lines()
            .any(|line| line.contains(";calls_read;") && line.contains("read_zero_[k]"))
    );
    assert!(home.join(".cache/vmprof").is_dir());
}

#[test]
fn a_lone_binary_does_the_main_job() {
    let scratch = Scratch::new();
    std::fs::copy(VMPROF, scratch.path("vmprof")).unwrap();
    does_the_main_job(&scratch, &scratch.path("vmprof"));
}

#[test]
fn cargo_install_from_git_gives_a_working_vmprof() {
    let scratch = Scratch::new();
    let mut cargo = scratch.command(env!("CARGO"));
    cargo.args([
        "install",
        "--locked",
        "--git",
        &format!("file://{CHECKOUT}"),
        "vmprof",
    ]);
    Ran::of(cargo.arg("--root").arg(scratch.path("my tools"))).ok();
    does_the_main_job(&scratch, &scratch.path("my tools/bin/vmprof"));
}

#[test]
fn the_package_holds_a_working_vmprof() {
    let scratch = Scratch::new();
    let made = Ran::of(scratch.command("make").args(["-s", "-C", CHECKOUT, "dist"]))
        .ok()
        .text();
    let package = made.lines().last().unwrap();
    scratch.sh(&format!(
        "mkdir 'my tools'; tar -xzf '{package}' -C 'my tools' --strip-components=1"
    ));
    assert!(scratch.path("my tools/share/doc/vmprof/NOTICE").is_file());
    does_the_main_job(&scratch, &scratch.path("my tools/bin/vmprof"));
}

#[test]
fn the_systems_qemu_serves_as_the_emulated_host() {
    let (scratch, qemu) = (Scratch::new(), "/usr/bin/qemu-system-x86_64");
    scratch.compile("split.c", "split", &[]);
    for (clock, seconds) in [("instructions", "0.3"), ("wall", "0.1")] {
        let mut vmprof = scratch.command(VMPROF);
        vmprof.args(["record", "--host", "emulated", "--clock", clock]);
        vmprof.args(["--vcpus", "2", "-U", "./split", seconds, seconds]);
        Ran::of(vmprof.env("VMPROF_QEMU", qemu)).ok();
        let recording = scratch.read("vmprof.data");
        assert!(share(&recording.of_process("split"), 150, Sample::is_complete) >= 99.0);
    }

    let info = repeat::assert_runs_are_identical(&scratch, 2, 2, Some(qemu)).info;
    let version = info["provenance"]["qemu"].as_str().unwrap();
    assert!(scratch.sh(&format!("{qemu} --version")).contains(version));
}
