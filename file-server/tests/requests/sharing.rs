//! Files behave as a guest expects.

use std::fs;
use std::io::read_to_string;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc::channel;

use file_server::Share;
use file_server_harness::{Guest, Host, parse, text};
use fuse_backend_rs::abi::fuse_abi::{EntryOut, ForgetIn, LinkIn, Opcode, ROOT_ID};
use nix::errno::Errno;
use vm_memory::ByteValued;

#[test]
fn a_file_is_found_by_its_inode_number_and_announced_once() {
    let host = Host::new();
    let guest = Guest::new(host.options());
    let (announce, announced) = channel();
    guest.0.on_first_read(move |inode, file, path| {
        announce
            .send((inode, read_to_string(file).unwrap(), path))
            .unwrap()
    });

    let entry = guest.walk(Share::Writable, "modules/file").unwrap();
    assert_eq!(entry.attr.ino, entry.nodeid);
    for _ in 0..2 {
        assert_eq!(guest.read(entry.nodeid).unwrap(), b"contents");
    }
    let expected = (
        entry.nodeid,
        "contents".to_owned(),
        "/mnt/modules/file".into(),
    );
    assert_eq!(announced.try_iter().collect::<Vec<_>>(), [expected]);
    assert_eq!(
        guest.0.file(guest.root("file")).unwrap().1,
        Path::new("/file")
    );
}

#[test]
fn a_missing_name_is_cached_too() {
    let host = Host::new();
    let reply = Guest::new(host.options()).ask(Opcode::Lookup, ROOT_ID, &[&text("none")]);
    let entry: EntryOut = parse(&reply.unwrap());
    assert!(entry.nodeid == 0 && entry.entry_valid > 3600);
}

#[test]
fn a_read_only_file_can_be_filled_and_keeps_the_guests_mode() {
    let host = Host::new();
    let guest = Guest::new(host.options());
    for mode in [0o444, 0o666, 0] {
        let name = format!("made-{mode:o}");
        let file = guest.create(guest.writable("0"), &name, mode).unwrap();
        guest.write(file, b"data").unwrap();
        assert_eq!(guest.read(file).unwrap(), b"data");
        let on_host = fs::metadata(host.path("rw").join(name)).unwrap();
        assert_eq!((on_host.mode() & 0o7777, on_host.len()), (mode, 4));
    }
}

#[test]
fn a_file_follows_its_folders_rename_and_outlives_its_names() {
    let host = Host::new();
    let guest = Guest::new(host.options());
    let (top, folder) = (guest.writable("0"), guest.writable("0/folder"));
    let file = guest.create(folder, "first", 0o644).unwrap();
    guest.rename((top, "folder"), (top, "moved")).unwrap();
    assert_eq!(
        guest.0.file(file).unwrap().1,
        Path::new("/mnt/rw/moved/first")
    );

    let link = LinkIn { oldnodeid: file };
    let second: EntryOut = parse(
        &guest
            .ask(Opcode::Link, top, &[link.as_slice(), &text("second")])
            .unwrap(),
    );
    assert_eq!((second.nodeid, second.attr.nlink), (file, 2));
    guest.ask(Opcode::Unlink, top, &[&text("second")]).unwrap();
    assert_eq!(guest.attributes(file).unwrap().nlink, 1);

    guest.rename((top, "file"), (folder, "first")).unwrap();
    guest.write(file, b"still open").unwrap();
    assert_eq!(
        read_to_string(guest.0.file(file).unwrap().0).unwrap(),
        "still open"
    );
    assert_eq!(fs::read(host.path("rw/moved/first")).unwrap(), b"contents");

    guest
        .ask(Opcode::Forget, file, &[ForgetIn { nlookup: 2 }.as_slice()])
        .unwrap();
    assert_eq!(guest.read(file), Err(Errno::ESTALE));
}

#[test]
fn a_removed_folder_that_is_still_open_is_empty_and_has_no_links() {
    let host = Host::new();
    let guest = Guest::new(host.options());
    let (top, folder) = (guest.writable("0"), guest.writable("0/folder"));
    guest.ask(Opcode::Rmdir, top, &[&text("folder")]).unwrap();
    assert_eq!(guest.attributes(folder).unwrap().nlink, 0);
    assert_eq!(guest.create(folder, "new", 0o644), Err(Errno::ENOENT));
}

#[test]
fn a_file_that_the_host_replaces_is_a_new_file() {
    let host = Host::new();
    let guest = Guest::new(host.options());
    let old = guest.writable("0/file");
    fs::write(host.path("rw/saved"), "edited").unwrap();
    fs::rename(host.path("rw/saved"), host.path("rw/file")).unwrap();
    assert_eq!(guest.read(old), Err(Errno::ESTALE));
    let new = guest.writable("0/file");
    assert_ne!(new, old);
    assert_eq!(guest.read(new).unwrap(), b"edited");
}

#[test]
fn a_listing_misses_nothing_while_its_entries_are_removed() {
    let host = Host::new();
    let mut names: Vec<_> = (0..300).map(|number| format!("entry-{number}")).collect();
    names
        .iter()
        .for_each(|name| fs::write(host.path("rw/folder").join(name), "").unwrap());
    let guest = Guest::new(host.options());
    let folder = guest.writable("0/folder");
    let mut listed = guest.list(folder, |name| {
        guest.ask(Opcode::Unlink, folder, &[&text(name)]).unwrap();
        // Another reader of the same folder replaces the listing that the server holds.
        guest.list(folder, |_| ());
    });
    listed.sort();
    names.sort();
    assert_eq!(listed, names);
}

#[test]
fn no_descriptor_is_held_for_each_file() {
    let host = Host::new();
    let guest = Guest::new(host.options());
    let folder = guest.writable("0/folder");
    let files: Vec<_> = (0..500)
        .map(|number| guest.create(folder, &number.to_string(), 0o644).unwrap())
        .collect();
    files
        .iter()
        .for_each(|&file| guest.write(file, b"x").unwrap());
    let targets = fs::read_dir("/proc/self/fd")
        .unwrap()
        .flat_map(|entry| fs::read_link(entry?.path()));
    let inside = host.path("rw/folder").canonicalize().unwrap();
    assert_eq!(
        targets.filter(|target| target.starts_with(&inside)).count(),
        64
    );
    assert_eq!(guest.read(files[0]).unwrap(), b"x");
}
