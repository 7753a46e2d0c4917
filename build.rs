//! Builds the two static programs that vmprof carries: the guest's agent and the emulated host's
//! engine. A nested build is the only way to give them their own flags under `cargo install`.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";
const FLAGS: [&str; 2] = ["-Ctarget-feature=+crt-static", "-Crelocation-model=static"];
const SOURCES: [&str; 9] = [
    "agent",
    "emulated-host/init",
    "engine",
    "guest-walker",
    "logs",
    "pmu",
    "protocol",
    "sampler",
    "vmm",
];

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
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

    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .args([
            "build",
            "--locked",
            "--profile=guest",
            "--bins",
            "--target",
            TARGET,
        ])
        .args(["--package=agent", "--package=emulated-init"])
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", FLAGS.join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    if variable("PROFILE") == "debug" {
        cargo
            .env("CARGO_PROFILE_GUEST_LTO", "off")
            .env("CARGO_PROFILE_GUEST_INCREMENTAL", "true");
    }
    let status = cargo.status().expect("cargo can be started");
    if !status.success() {
        let why = if has_static_glibc() {
            "the agent or the engine failed to build"
        } else {
            "vmprof needs a static glibc (libc.a): install glibc-static on Fedora and RHEL, \
             glibc-devel-static on SUSE, or libc6-dev on Debian and Ubuntu"
        };
        println!("cargo::error={why}");
        return;
    }

    for program in ["vmprof-agent", "vmprof-engine"] {
        let built = target_dir.join(TARGET).join("guest").join(program);
        std::fs::copy(built, out_dir.join(program)).expect("the built program can be copied");
    }
}

/// The compiler prints a bare name for a file that it cannot find.
fn has_static_glibc() -> bool {
    let found = Command::new("cc").arg("-print-file-name=libc.a").output();
    found.is_ok_and(|found| found.stdout.starts_with(b"/"))
}
