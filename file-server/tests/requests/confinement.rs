//! A guest reaches nothing but what it was given.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use file_server::{FileServer, Options, Share};
use file_server_harness::{Guest, Host, SECRET, play, text};
use fuse_backend_rs::abi::fuse_abi::{LinkIn, MknodIn, Opcode, ROOT_ID, SetattrIn, SetattrValid};
use nix::errno::Errno;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use vm_memory::ByteValued;

fn chmod(mode: u32) -> SetattrIn {
    SetattrIn {
        valid: SetattrValid::MODE.bits(),
        mode,
        ..SetattrIn::default()
    }
}

#[test]
fn a_name_is_one_component() {
    let host = Host::new();
    let guest = Guest::new(host.options());
    let top = guest.writable("0");
    for name in [
        "..",
        ".",
        "",
        "../outside",
        "folder/../../outside",
        "relative/secret",
    ] {
        assert_eq!(
            guest.ask(Opcode::Lookup, top, &[&text(name)]),
            Err(Errno::EINVAL),
            "{name}"
        );
        assert_eq!(guest.create(top, name, 0o644), Err(Errno::EINVAL), "{name}");
        assert_eq!(
            guest.rename((top, "file"), (top, name)),
            Err(Errno::EINVAL),
            "{name}"
        );
    }
}

#[test]
fn links_are_never_followed_and_special_files_never_opened() {
    let host = Host::new();
    let guest = Guest::new(host.options());
    for node in ["absolute", "relative", "fifo"].map(|name| guest.writable(&format!("0/{name}"))) {
        assert_eq!(guest.read(node), Err(Errno::EINVAL));
        assert_eq!(guest.write(node, b"x"), Err(Errno::EINVAL));
        assert_eq!(guest.ask(Opcode::Fsync, node, &[]), Err(Errno::EINVAL));
        assert_eq!(
            guest.ask(Opcode::Lookup, node, &[&text("secret")]),
            Err(Errno::ENOTDIR)
        );
        assert_eq!(guest.create(node, "new", 0o644), Err(Errno::ENOTDIR));
        assert!(guest.0.file(node).is_none());
    }
    let (top, link) = (guest.writable("0"), guest.writable("0/absolute"));
    assert_eq!(
        guest.set_attributes(link, chmod(0o777)).err(),
        Some(Errno::EOPNOTSUPP)
    );
    let touch = SetattrIn {
        valid: SetattrValid::MTIME.bits(),
        mtime: 5,
        ..SetattrIn::default()
    };
    assert_eq!(guest.set_attributes(link, touch).unwrap().mtime, 5);
    guest
        .ask(
            Opcode::Link,
            top,
            &[LinkIn { oldnodeid: link }.as_slice(), &text("copy")],
        )
        .unwrap();
    let secret = fs::metadata(host.path("outside/secret")).unwrap();
    assert!(secret.mtime() != 5 && secret.nlink() == 1);
}

#[test]
fn a_folder_swapped_for_a_link_leads_nowhere() {
    let host = Host::new();
    fs::write(host.path("rw/folder/secret"), "decoy").unwrap();
    let guest = Guest::new(host.options());
    let (folder, file) = (
        guest.writable("0/folder"),
        guest.writable("0/folder/secret"),
    );
    fs::rename(host.path("rw/folder"), host.path("outside/moved")).unwrap();
    symlink("../outside", host.path("rw/folder")).unwrap();
    assert_eq!(guest.read(file), Err(Errno::ESTALE));
    assert_eq!(guest.write(file, b"x"), Err(Errno::ESTALE));
    assert_eq!(guest.create(folder, "new", 0o644), Err(Errno::ESTALE));
    assert_eq!(fs::read(host.path("outside/secret")).unwrap(), SECRET);
}

#[test]
fn read_only_trees_refuse_every_change() {
    let host = Host::new();
    let guest = Guest::new(host.options());
    let writable = guest.writable("0");
    for (top, file) in [
        (ROOT_ID, guest.root("file")),
        (guest.writable("modules"), guest.writable("modules/file")),
    ] {
        let link = LinkIn { oldnodeid: file };
        let refusals = [
            guest.write(file, b"x").err(),
            guest.set_attributes(file, chmod(0o777)).err(),
            guest.create(top, "new", 0o644).err(),
            guest.ask(Opcode::Unlink, top, &[&text("file")]).err(),
            guest.rename((top, "file"), (writable, "taken")).err(),
            guest.rename((writable, "file"), (top, "planted")).err(),
            guest
                .ask(Opcode::Link, writable, &[link.as_slice(), &text("alias")])
                .err(),
        ];
        assert_eq!(refusals, [Some(Errno::EROFS); 7]);
    }
    assert_eq!(
        guest.rename((writable, "file"), (guest.writable("1"), "new")),
        Err(Errno::EXDEV)
    );
}

#[test]
fn no_device_or_set_id_program_is_left_on_the_host() {
    let host = Host::new();
    fs::set_permissions(host.path("rw/file"), Permissions::from_mode(0o6755)).unwrap();
    let guest = Guest::new(host.options());
    let top = guest.writable("0");
    let device = MknodIn {
        mode: libc::S_IFCHR | 0o666,
        ..MknodIn::default()
    };
    assert_eq!(
        guest.ask(Opcode::Mknod, top, &[device.as_slice(), &text("device")]),
        Err(Errno::EPERM)
    );

    guest.write(guest.writable("0/file"), b"replaced").unwrap();
    guest.create(top, "created", 0o6755).unwrap();
    guest
        .set_attributes(guest.create(top, "changed", 0o644).unwrap(), chmod(0o6755))
        .unwrap();
    for name in ["rw/file", "rw/created", "rw/changed"] {
        assert_eq!(
            fs::metadata(host.path(name)).unwrap().mode() & 0o7777,
            0o755,
            "{name}"
        );
    }
}

#[test]
fn the_hosts_proc_sys_and_dev_are_empty() {
    let guest = Guest::new(Options {
        root: Some("/".into()),
        ..Options::default()
    });
    for (folder, entry) in [("proc", "version"), ("sys", "kernel"), ("dev", "null")] {
        assert_eq!(guest.list(guest.root(folder), |_| ()), [""; 0]);
        assert_eq!(
            guest.walk(Share::Root, &format!("{folder}/{entry}")).err(),
            Some(Errno::ENOENT)
        );
        let root = Some(format!("/{folder}").into());
        let refusal = FileServer::new(Options {
            root,
            ..Options::default()
        })
        .err()
        .unwrap();
        assert!(
            refusal.to_string().ends_with("are never shared"),
            "{refusal}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arbitrary_requests_stay_confined(script in vec(any::<u8>(), 0..8000)) {
        play(&script);
    }
}
