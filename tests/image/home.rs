//! A user's home, and a repository of small kernels.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use tempfile::TempDir;

const NOBODY: u32 = 65534;

/// A home whose apt knows one repository, which stands in for Debian's.
pub struct Home(TempDir);

impl Home {
    pub fn new() -> Self {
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

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn sh(&self, script: &str) {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.0)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// Adds a kernel that is a banner at a kernel's address, and has few options.
    pub fn publish(&self, version: &str) {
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
    pub fn command(&self, args: &str) -> Command {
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

    pub fn run(&self, args: &str) -> Output {
        self.command(args).output().unwrap()
    }

    pub fn stdout(&self, args: &str) -> String {
        let output = self.run(args);
        assert!(
            output.status.success(),
            "{args}: {}",
            output.stderr.escape_ascii()
        );
        String::from_utf8(output.stdout).unwrap()
    }
}
