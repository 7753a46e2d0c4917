//! Builds what vmprof carries: the guest's agent and the emulated host's engine, which are static, and
//! QEMU's plugin. A nested build is the only way to give them their own flags under `cargo install`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";
const STATIC: [&str; 2] = ["-Ctarget-feature=+crt-static", "-Crelocation-model=static"];
const SOURCES: [&str; 12] = [
    "agent",
    "emulated-host/init",
    "engine",
    "guest-walker",
    "logs",
    "pmu",
    "protocol",
    "runtimes",
    "sampler",
    "simulator",
    "simulator/plugin",
    "vmm",
];

fn main() {
    assert!(
        variable("TARGET").starts_with("x86_64-unknown-linux"),
        "vmprof needs x86-64 Linux"
    );
    for package in SOURCES {
        println!("cargo::rerun-if-changed={package}/src");
        println!("cargo::rerun-if-changed={package}/Cargo.toml");
    }
    println!("cargo::rerun-if-changed=Cargo.lock");

    // OUT_DIR differs between clippy and a build. Its grandparent lets them share the work.
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    let target_dir = out_dir
        .ancestors()
        .nth(2)
        .unwrap_or(&out_dir)
        .join("vmprof-embedded");

    let programs = ["--bins", "--package=agent", "--package=emulated-init"];
    let plugin = ["--package=simulator-plugin"];
    let is_built = std::thread::scope(|scope| {
        // Each has its own folder, or the two sets of flags would make each other's work stale.
        let plugin = scope.spawn(|| {
            let files = ["libsimulator_plugin.so"];
            build(&plugin, &[], &target_dir.join("plugin"), &files, &out_dir)
        });
        let files = ["vmprof-agent", "vmprof-engine"];
        build(&programs, &STATIC, &target_dir, &files, &out_dir) & plugin.join().unwrap_or(false)
    });
    if !is_built {
        let why = if has_static_glibc() {
            "the agent, the engine or the plugin failed to build"
        } else {
            "vmprof needs a static glibc (libc.a): install glibc-static on Fedora and RHEL, \
             glibc-devel-static on SUSE, or libc6-dev on Debian and Ubuntu"
        };
        println!("cargo::error={why}");
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

/// Builds `targets` in `target_dir`, and copies their `files` to `out_dir`.
fn build(
    targets: &[&str],
    flags: &[&str],
    target_dir: &Path,
    files: &[&str],
    out_dir: &Path,
) -> bool {
    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .args(["build", "--locked", "--profile=guest", "--target", TARGET])
        .args(targets)
        .env("CARGO_TARGET_DIR", target_dir)
        .env("CARGO_BUILD_BUILD_DIR", target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    if variable("PROFILE") == "debug" {
        cargo
            .env("CARGO_PROFILE_GUEST_LTO", "off")
            .env("CARGO_PROFILE_GUEST_CODEGEN_UNITS", "256")
            .env("CARGO_PROFILE_GUEST_INCREMENTAL", "true");
    }
    let is_built = cargo.status().expect("cargo can be started").success();
    for file in files.iter().filter(|_| is_built) {
        let built = target_dir.join(TARGET).join("guest").join(file);
        std::fs::copy(built, out_dir.join(file)).expect("the built file can be copied");
    }
    is_built
}

/// The compiler prints a bare name for a file that it cannot find.
fn has_static_glibc() -> bool {
    let found = Command::new("cc").arg("-print-file-name=libc.a").output();
    found.is_ok_and(|found| found.stdout.starts_with(b"/"))
}
