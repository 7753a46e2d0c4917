//! What the user has hidden can be neither seen nor changed.

use std::fs;

use file_server::{Options, Share};
use file_server_harness::{Guest, Host, text};
use fuse_backend_rs::abi::fuse_abi::{LinkIn, Opcode};
use nix::errno::Errno;
use vm_memory::ByteValued;

fn hiding(host: &Host, paths: &[&str]) -> Guest {
    Guest::new(Options {
        hidden: paths.iter().map(|path| host.path(path)).collect(),
        ..host.options()
    })
}

#[test]
fn a_hidden_file_stays_so_when_it_is_replaced_linked_to_or_moved_with_its_folder() {
    let host = Host::new();
    fs::write(host.path("rw/folder/key"), "old").unwrap();
    fs::hard_link(host.path("rw/folder/key"), host.path("root/link")).unwrap();
    let guest = hiding(&host, &["rw/folder/key", "root/folder"]);
    fs::rename(host.path("rw/file"), host.path("rw/folder/key")).unwrap();
    let top = guest.writable("0");
    guest.rename((top, "folder"), (top, "moved")).unwrap();

    assert!(guest.list(guest.writable("0/moved"), |_| ()).is_empty());
    for (share, path) in [
        (Share::Writable, "0/moved/key"),
        (Share::Root, "link"),
        (Share::Root, "folder"),
    ] {
        assert_eq!(guest.walk(share, path).err(), Some(Errno::ENOENT), "{path}");
    }
}

#[test]
fn no_request_removes_moves_or_replaces_a_hidden_file() {
    let host = Host::new();
    let guest = hiding(&host, &["rw/file"]);
    let top = guest.writable("0");
    let other = guest.create(top, "other", 0o644).unwrap();
    let (name, link) = (text("file"), LinkIn { oldnodeid: other });
    assert_eq!(guest.ask(Opcode::Unlink, top, &[&name]), Err(Errno::ENOENT));
    assert_eq!(
        guest.rename((top, "file"), (top, "shown")),
        Err(Errno::ENOENT)
    );
    assert_eq!(
        guest.rename((top, "other"), (top, "file")),
        Err(Errno::EACCES)
    );
    assert_eq!(guest.create(top, "file", 0o644), Err(Errno::EACCES));
    let linked = guest.ask(Opcode::Link, top, &[link.as_slice(), &name]);
    assert_eq!(linked, Err(Errno::EACCES));
    assert_eq!(fs::read(host.path("rw/file")).unwrap(), b"contents");
}
