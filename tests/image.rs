//! `vmprof image`, `doctor` and `list`, with real apt on a repository that the test makes.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

const NOBODY: u32 = 65534;

/// A home whose apt knows one repository, which stands in for Debian's.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(TempDir::with_prefix("with space ").unwrap());
        let at = home.0.path().display().to_string();
        let address = format!("file:{}/repository", at.replace(' ', "%20"));
        let suites = ["bookworm-updates", "bookworm-security"];
        let sources = suites.map(|suite| format!("deb {address} {suite} main\n"));
        fs::write(home.path("sources.list"), sources.concat()).unwrap();
        let settings = format!(
            "Dir::Etc::SourceList \"{at}/sources.list\"; Dir::Etc::SourceParts \"{at}/empty\";\n\
             Dir::Etc::Parts \"{at}/empty\"; Dir::State::Lists \"{at}/empty\";\n\
             Dir::State::Status \"/dev/null\"; Dir::Cache::pkgcache \"\";\n\
             Acquire::AllowInsecureRepositories true; APT::Get::AllowUnauthenticated true;\n"
        );
        fs::write(home.path("apt.conf"), settings).unwrap();
        // The checkout may be where no other user can reach it.
        let mut copy = Command::new("cp");
        copy.arg(env!("CARGO_BIN_EXE_vmprof"))
            .arg(home.path("vmprof"));
        assert!(copy.status().unwrap().success());
        home.sh("mkdir empty repository; chmod 777 .");
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn sh(&self, script: &str) {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.0)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// Adds a kernel that is a banner at a kernel's address, and has few options.
    fn publish(&self, version: &str) {
        self.sh(&format!(
            r#"release={version}-cloud-amd64
            rm -rf package; mkdir -p package/DEBIAN package/boot
            echo ".globl _start; _start: .asciz \"Linux version $release (a@b)\"" |
                gcc -nostdlib -static -Wl,-Ttext-segment=0xffffffff81000000 -x assembler - \
                    -o package/boot/vmlinuz-$release
            printf 'CONFIG_ACPI=y\nCONFIG_VIRTIO_FS=m\n' >package/boot/config-$release
            printf 'Package: linux-image-%s\nVersion: {version}-1\nArchitecture: amd64\n' $release >control
            printf 'Maintainer: test\nDescription: a kernel\n' >>control
            cp control package/DEBIAN
            deb=repository/{version}.deb
            dpkg-deb -b package $deb
            printf 'Filename: {version}.deb\nSize: %s\nSHA256: %.64s\n\n' \
                $(stat -c %s $deb) "$(sha256sum <$deb)" | cat control - >>Packages
            for suite in trixie trixie-security bookworm bookworm-security bookworm-backports; do
                install -D -m 644 Packages repository/dists/$suite/main/binary-amd64/Packages
            done"#
        ));
    }

    /// Never as root.
    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(self.path("vmprof"));
        command
            .args(args.split(' '))
            .current_dir(&self.0)
            .env_clear();
        command
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.0.path());
        command.env("APT_CONFIG", self.path("apt.conf"));
        if nix::unistd::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn run(&self, args: &str) -> Output {
        self.command(args).output().unwrap()
    }

    fn stdout(&self, args: &str) -> String {
        let output = self.run(args);
        assert!(
            output.status.success(),
            "{args}: {}",
            output.stderr.escape_ascii()
        );
        String::from_utf8(output.stdout).unwrap()
    }
}

fn refusal(output: Output) -> String {
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), message.lines().count()),
        (Some(1), 1),
        "{message}"
    );
    message
}

#[test]
fn a_series_is_fetched_once_and_changes_only_when_asked() {
    let home = Home::new();
    home.publish("6.12.9");
    home.publish("6.12.10");
    let start = |_| {
        home.command("image path")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    };
    let racers: Vec<_> = (0..4).map(start).collect();
    let mut downloads = 0;
    for racer in racers {
        let output = racer.unwrap().wait_with_output().unwrap();
        assert!(
            output.stdout.ends_with(b"/vmlinuz-6.12.10-cloud-amd64\n"),
            "{output:?}"
        );
        downloads += String::from_utf8(output.stderr)
            .unwrap()
            .matches("fetching kernel")
            .count();
    }
    assert_eq!(downloads, 1);

    home.publish("6.12.11");
    home.stdout("image fetch 6.12.9");
    home.stdout("image fetch 6.12");
    assert!(home.stdout("image path 6.12").contains("6.12.10"));
    home.stdout("image fetch --update");
    let listing = home.stdout("image list");
    let rows = listing
        .lines()
        .skip(1)
        .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "));
    assert!(
        rows.eq([
            "- 6.12.9-cloud-amd64 6.12.9-1",
            "- 6.12.10-cloud-amd64 6.12.10-1",
            "6.12 6.12.11-cloud-amd64 6.12.11-1",
        ]),
        "{listing}"
    );

    let message = refusal(home.run("image fetch 6.12.1"));
    assert!(
        message.contains("no package offers kernel 6.12.1; try 6.12.11"),
        "{message}"
    );
    home.sh("rm -r repository");
    assert!(home.stdout("image path 6.12.10").contains("6.12.10"));
    assert!(refusal(home.run("image fetch 6.1")).contains("cannot fetch a kernel"));
}

#[test]
fn an_altered_package_is_not_cached() {
    let home = Home::new();
    home.publish("6.1.5");
    home.sh("printf x | dd of=repository/6.1.5.deb bs=1 seek=200 conv=notrunc");
    let output = home.run("image fetch 6.1");
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("Hash Sum mismatch"),
        "{output:?}"
    );
    assert_eq!(home.stdout("image list"), "");
}

#[test]
fn without_apt_a_kernel_file_is_asked_for() {
    let output = Home::new()
        .command("image path 4.0")
        .env("PATH", "/nowhere")
        .output()
        .unwrap();
    assert!(refusal(output).contains("no apt to fetch it with; give a kernel file with --kernel"));
}

#[test]
fn doctor_names_each_missing_option_with_its_loss_and_fix() {
    let home = Home::new();
    home.publish("6.1.5");
    assert!(home.stdout("doctor").contains("6.12 will be fetched"));

    let output = home.run("doctor --kernel 6.1 --json");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), &report["works"]),
        (Some(1), &false.into())
    );
    let checks = report["checks"].as_array().unwrap();
    let check = |name: &str| {
        let check = checks.iter().find(|check| check["name"] == name)?;
        Some(
            ["status", "finding", "fix"]
                .map(|field| check[field].as_str().unwrap())
                .join(" | "),
        )
    };
    assert_eq!(check("CONFIG_ACPI"), None);
    assert_eq!(
        check("CONFIG_VIRTIO_FS").unwrap(),
        "failed | missing, so the guest cannot see the host's files | \
         give --modules, since it is built as a module"
    );
    assert_eq!(
        check("CONFIG_SMP").unwrap(),
        "limited | missing, so the guest uses one vCPU | build the kernel with CONFIG_SMP=y"
    );
}

#[test]
fn doctor_finds_nothing_lacking_in_the_default_kernel() {
    let mut doctor = Command::new(env!("CARGO_BIN_EXE_vmprof"));
    let output = doctor
        .args(["doctor", "--kernel", "6.12", "--json"])
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap().iter();
    let passed = checks
        .filter(|check| check["status"] == "ok")
        .map(|check| &check["name"]);
    let passed: Vec<_> = passed.filter_map(Value::as_str).collect();
    assert!(
        passed.ends_with(&["kernel", "config", "modules", "stacks", "guest-pmu"]),
        "{report}"
    );
    assert!(output.status.success());
}

#[test]
fn what_list_shows_without_a_source_is_refused() {
    let home = Home::new();
    let events: Vec<Value> =
        serde_json::from_str(&home.stdout("list --host emulated --json")).unwrap();
    let source = |name: &str| &events.iter().find(|event| event["name"] == name).unwrap()["source"];
    assert_eq!(
        [source("cycles"), source("instructions")],
        [&Value::from("tsc"), &Value::Null]
    );
    for subcommand in ["stat", "record"] {
        let output = home.run(&format!(
            "{subcommand} --host emulated -e instructions -- true"
        ));
        assert_eq!(output.status.code(), Some(125));
        assert_eq!(
            String::from_utf8_lossy(&output.stderr),
            "vmprof: cannot count instructions: the emulated host has no PMU; `vmprof list` shows what can be\n"
        );
    }
}
