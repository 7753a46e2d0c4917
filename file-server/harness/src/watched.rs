//! A host that serves one script after another. The kernel says what each has changed, so nothing
//! is made or compared for the many that change nothing.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use file_server::{Deterministic, FileServer, Options};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use crate::guest::{Guest, Host};

const WRITABLE: [&str; 2] = ["rw", "rw2"];
const CHANGES: AddWatchFlags = AddWatchFlags::IN_MODIFY
    .union(AddWatchFlags::IN_ATTRIB)
    .union(AddWatchFlags::IN_CREATE)
    .union(AddWatchFlags::IN_DELETE)
    .union(AddWatchFlags::IN_MOVE)
    .union(AddWatchFlags::IN_DONT_FOLLOW);

pub struct WatchedHost {
    host: Host,
    /// Servers that no guest has used: an ordinary and a deterministic one.
    unused: [Option<FileServer>; 2],
    changes: Inotify,
    /// Each file too, since only its own watch tells of a new link to it.
    untouchable: HashMap<WatchDescriptor, PathBuf>,
    /// The folders that each writable share starts with. Any change to it begins in one of them.
    writable: HashMap<WatchDescriptor, &'static str>,
}

impl WatchedHost {
    pub fn new() -> Self {
        let host = Host::in_memory();
        let changes = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap();
        let files = ["outside", "root", "modules"].map(|folder| host.walk(folder));
        let paths = files.into_iter().flatten().map(|(path, _)| path);
        let watch = |path| (changes.add_watch(&path, CHANGES).unwrap(), path);
        let mut watched = Self {
            untouchable: paths.chain([host.path("")]).map(watch).collect(),
            writable: HashMap::new(),
            unused: [None, None],
            host,
            changes,
        };
        WRITABLE.into_iter().for_each(|share| watched.watch(share));
        watched
    }

    pub fn new_guest(&mut self, is_deterministic: bool) -> Guest {
        let server = self.unused[usize::from(is_deterministic)].get_or_insert_with(|| {
            let deterministic = is_deterministic.then(Deterministic::default);
            FileServer::new(Options {
                deterministic,
                ..self.host.options()
            })
            .unwrap()
        });
        Guest(server.duplicate())
    }

    fn watch(&mut self, share: &'static str) {
        self.writable.retain(|_, of| *of != share);
        for folder in [self.host.path(share), self.host.path(share).join("folder")] {
            let watch = self.changes.add_watch(&folder, CHANGES).unwrap();
            self.writable.insert(watch, share);
        }
    }

    /// Panics if the guest has changed what it may not, and undoes what it has.
    pub fn check_and_restore(&mut self) {
        let mut changed = Vec::new();
        while let Ok(events) = self.changes.read_events() {
            for event in events {
                assert!(!event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW));
                if let Some(path) = self.untouchable.get(&event.wd) {
                    // The top folder also hears of the writable shares' own attributes.
                    let is_share = *path == self.host.path("")
                        && (AddWatchFlags::IN_ATTRIB | AddWatchFlags::IN_MODIFY)
                            .contains(event.mask & CHANGES)
                        && WRITABLE
                            .iter()
                            .any(|share| event.name == Some(share.into()));
                    assert!(is_share, "{path:?} was changed: {event:?}");
                }
                changed.extend(self.writable.get(&event.wd).copied());
            }
        }
        for share in WRITABLE.into_iter().filter(|share| changed.contains(share)) {
            // Children come after their folders.
            for (path, metadata) in self.host.walk(share).into_iter().rev() {
                let kind = metadata.file_type();
                let is_device = kind.is_char_device() || kind.is_block_device();
                assert!(!is_device, "{path:?} is a device");
                if kind.is_dir() {
                    fs::remove_dir(path).unwrap();
                } else {
                    assert_eq!(metadata.mode() & 0o6000, 0, "{path:?} is set-ID");
                    fs::remove_file(path).unwrap();
                }
            }
            self.host.make_share(share);
            self.unused = [None, None];
            self.watch(share);
            while self.changes.read_events().is_ok() {}
        }
    }
}
