//! Fetching in a root that has no apt, from a signed archive that the test serves on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Output};
use std::thread;

use crate::home::Home;

const SIGN: &str = r#"
    export GNUPGHOME=$(mktemp -d)
    trap 'gpgconf --kill all; rm -rf $GNUPGHOME' EXIT
    for key in trusted stranger; do gpg -q --batch --passphrase '' --quick-gen-key $key ed25519; done
    gpg --export trusted >root/keyring.gpg
    gpg --export --armor trusted | sed 's/$/\r/' >root/keyring.asc
    gpg --export stranger >root/stranger.gpg
    for suite in $(ls repository/dists); do (
        cd repository/dists/$suite
        list=main/binary-amd64/Packages.xz
        xz ${list%.xz}
        printf 'Codename: %s\nSHA256:\n %.64s %s %s\n' $suite "$(sha256sum <$list)" $(stat -c %s $list) $list |
            gpg --clearsign --local-user trusted >InRelease
    ) done
    ln -s repository repository-security"#;

struct Mirror {
    home: Home,
    address: String,
}

impl Mirror {
    /// It has kernel 6.12.9. Beside it is a root with vmprof, its libraries and nothing else.
    fn new() -> Self {
        let home = Home::new();
        home.publish("6.12.9");
        home.sh(
            "mkdir root; mv vmprof root; cp --parents $(ldd root/vmprof | grep -o '/[^ ]*') root",
        );
        home.sh(SIGN);

        let (listener, top) = (TcpListener::bind("127.0.0.1:0").unwrap(), home.path(""));
        let address = format!(
            "http://me:secret@{}/repository/",
            listener.local_addr().unwrap()
        );
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = request[0].split(' ').nth(1).unwrap();
                let (status, body) = match fs::read(top.join(&path[1..])) {
                    Ok(body) => ("200 OK", body),
                    Err(_) => ("404 Not Found", Vec::new()),
                };
                let head = format!(
                    "HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                stream
                    .write_all(&[head.into_bytes(), body].concat())
                    .unwrap();
            }
        });
        Self { home, address }
    }

    fn vmprof(&self, arguments: &str, settings: &[(&str, &str)]) -> Output {
        // A container's root may not make a user namespace, and needs none.
        let mut chroot = Command::new("/usr/sbin/chroot");
        if !nix::unistd::geteuid().is_root() {
            chroot = Command::new("/usr/bin/unshare");
            chroot.args(["--map-root-user", "/usr/sbin/chroot"]);
        }
        chroot.arg(self.home.path("root")).arg("/vmprof");
        chroot.args(arguments.split(' ')).env_clear();
        chroot.envs([("HOME", "/"), ("PATH", "/usr/bin:/bin")]);
        chroot.envs([
            ("VMPROF_MIRROR", &*self.address),
            ("VMPROF_KEYRING", "/keyring.gpg"),
        ]);
        chroot.envs(settings.iter().copied()).output().unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, settings: &[(&str, &str)], expected: &str) {
        let output = self.vmprof("image fetch", settings);
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{said}");
        assert!(
            said.contains(expected) && !said.contains("secret"),
            "{said}"
        );
        assert_eq!(self.vmprof("image list", &[]).stdout, b"");
    }
}

#[test]
fn a_kernel_comes_from_the_web_or_a_folder() {
    let mirror = Mirror::new();
    mirror.home.sh("cp -r repository root");
    let from_a_folder = [
        ("VMPROF_MIRROR", "file:///repository"),
        ("VMPROF_SECURITY_MIRROR", "None"),
        ("VMPROF_KEYRING", "/keyring.asc"),
    ];
    for settings in [&[][..], &from_a_folder] {
        let output = mirror.vmprof("image path", settings);
        assert!(
            output.stdout.ends_with(b"/vmlinuz-6.12.9-cloud-amd64\n"),
            "{output:?}"
        );
        assert!(mirror.vmprof("image clear", &[]).status.success());
    }
}

#[test]
fn what_the_key_does_not_vouch_for_is_refused() {
    let mirror = Mirror::new();
    // With none of its own, Debian's keys count.
    for keyring in ["", "/stranger.gpg"] {
        mirror.assert_refused(&[("VMPROF_KEYRING", keyring)], "InRelease is not signed by");
    }
    mirror.assert_refused(&[("VMPROF_KEYRING", "/vmprof")], "holds no OpenPGP key");

    let list = "dists/trixie/main/binary-amd64/Packages.xz";
    for (change, expected) in [
        (
            "sed -i 's/ main/  main/' dists/trixie/InRelease",
            "is not signed by",
        ),
        (
            "sed -i '/^-----BEGIN PGP SIGNATURE/,$d; 1,3d' dists/trixie/InRelease",
            "is not signed by",
        ),
        (
            "cp dists/bookworm/InRelease dists/trixie",
            "is of another suite",
        ),
        (
            &format!("echo Package: x | xz >{list}"),
            "Packages.xz does not match",
        ),
        (
            "printf x | dd of=6.12.9.deb bs=1 seek=200 conv=notrunc",
            "6.12.9.deb does not match",
        ),
        (
            "rm -r dists/*-security dists/*-backports",
            "set VMPROF_SECURITY_MIRROR",
        ),
    ] {
        mirror
            .home
            .sh(&format!("cp -r repository intact; cd repository; {change}"));
        mirror.assert_refused(&[], expected);
        mirror.home.sh("rm -r repository; mv intact repository");
    }
}
