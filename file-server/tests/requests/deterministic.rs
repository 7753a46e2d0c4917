//! What changes on the host between two deterministic runs does not reach the guest.

use std::fs::{self, File};
use std::time::{Duration, UNIX_EPOCH};

use file_server::{Deterministic, Options};
use file_server_harness::{Guest, Host, text};
use fuse_backend_rs::abi::fuse_abi::{Opcode, ROOT_ID, ReadIn};
use vm_memory::ByteValued;

const BOOT_SECONDS: u64 = 1_577_836_800;

fn guest_of(host: &Host) -> Guest {
    let deterministic = Deterministic {
        wall_clock_ns: BOOT_SECONDS * 1_000_000_000,
        unlisted: vec![host.path("root/folder/console.log")],
        unlisted_magic: b"MAGIC".into(),
    };
    Guest::new(Options {
        deterministic: Some(deterministic),
        ..host.options()
    })
}

fn host_with(files: &[(&str, &str)]) -> Host {
    let host = Host::new();
    for (name, contents) in files {
        let path = host.path("root/folder").join(name);
        fs::write(&path, contents).unwrap();
        File::open(path)
            .unwrap()
            .set_modified(UNIX_EPOCH + Duration::from_secs(1000))
            .unwrap();
    }
    host
}

/// Every byte that the guest is told as it lists, reads and writes, and the inputs' digest.
fn transcript(host: &Host) -> (Vec<Vec<u8>>, [u8; 32]) {
    let guest = guest_of(host);
    let (folder, writable) = (guest.root("folder"), guest.writable("0"));
    let listing = ReadIn {
        size: 4096,
        ..ReadIn::default()
    };
    let made = guest.create(writable, "made", 0o644).unwrap();
    guest.write(made, b"output").unwrap();
    let replies = [
        guest.ask(Opcode::Readdirplus, folder, &[listing.as_slice()]),
        guest.ask(Opcode::Lookup, ROOT_ID, &[&text("folder")]),
        guest.read(guest.root("folder/a")),
        guest.ask(Opcode::Getattr, made, &[]),
        guest.ask(Opcode::Getattr, writable, &[]),
        guest.ask(Opcode::Statfs, writable, &[]),
    ];
    (
        replies.map(Result::unwrap).into(),
        guest.0.inputs_digest().unwrap(),
    )
}

#[test]
fn the_same_inputs_give_the_same_replies_whatever_outputs_lie_beside_them() {
    let first = transcript(&host_with(&[("a", "1"), ("b", "2"), ("c", "3")]));
    let outputs = [("console.log", "boot"), ("any name", "MAGIC...")];
    let second = transcript(&host_with(&[
        ("c", "3"),
        outputs[0],
        ("b", "2"),
        outputs[1],
        ("a", "1"),
    ]));
    assert_eq!(first, second);
    let changed = transcript(&host_with(&[("a", "9"), ("b", "2"), ("c", "3")]));
    assert_ne!(first.1, changed.1);
}

#[test]
fn an_unlisted_file_can_still_be_read_by_name() {
    let host = host_with(&[("old.data", "MAGIC...")]);
    let guest = guest_of(&host);
    assert_eq!(guest.list(guest.root("folder"), |_| ()), [""; 0]);
    assert_eq!(
        guest.read(guest.root("folder/old.data")).unwrap(),
        b"MAGIC..."
    );
}

#[test]
fn a_source_keeps_its_time_and_what_is_written_later_is_newer() {
    let host = host_with(&[("source", "")]);
    let guest = guest_of(&host);
    let time = |node| {
        guest
            .attributes(node)
            .map(|attr| (attr.mtime, attr.mtimensec))
            .unwrap()
    };
    assert_eq!(time(guest.root("folder/source")), (1000, 0));
    let [first, second] =
        ["first", "second"].map(|name| guest.create(guest.writable("0"), name, 0o644).unwrap());
    assert!((BOOT_SECONDS, 0) < time(first) && time(first) < time(second));
    guest.write(first, b"again").unwrap();
    assert!(time(second) < time(first) && time(first).0 == BOOT_SECONDS);
}

#[test]
fn a_deleted_file_that_is_still_open_does_not_show_the_hosts_time() {
    let host = Host::new();
    let guest = guest_of(&host);
    let top = guest.writable("0");
    let file = guest.create(top, "made", 0o644).unwrap();
    guest.ask(Opcode::Unlink, top, &[&text("made")]).unwrap();
    assert_eq!(guest.attributes(file).unwrap().mtime, BOOT_SECONDS);
}
