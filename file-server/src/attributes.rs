//! How a host file's metadata appears in the guest: its owner, its times and how long they hold.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use fuse_backend_rs::abi::fuse_abi::Attr;
use nix::unistd::{getegid, geteuid};

use crate::lagging_time::LaggingTime;
use crate::nodes::NodeId;
use crate::tree::Identity;
use crate::{Options, Owner};

const BLOCK_SIZE: u32 = 4096;
/// What programs size their buffers by. Each write is a round trip, so larger ones pay.
const PREFERRED_IO_SIZE: u32 = 64 << 10;
const FOREVER_SECONDS: u64 = 365 * 24 * 60 * 60;
/// How soon the guest notices a change that the host makes in a writable folder.
const WRITABLE_CACHE_SECONDS: u64 = 1;
/// How far the stand-in for the host's clock moves at each change.
const LOGICAL_TICK: Duration = Duration::from_micros(1);

#[derive(Clone)]
pub struct Attributes {
    caller: Owner,
    root_owner: Owner,
    pub writable_owner: Owner,
    /// Owners that the guest gave and the host would not let us set.
    pretended_owners: HashMap<Identity, Owner>,
    fixed_time: Option<FixedTime>,
    pub lagging_time: Option<LaggingTime>,
}

/// Timestamps for a deterministic run.
#[derive(Clone)]
struct FixedTime {
    boot: Duration,
    now: Duration,
    /// The modification times of what the guest has changed.
    modified: HashMap<Identity, Duration>,
}

impl Attributes {
    pub fn new(options: &Options) -> Self {
        let fixed_time = options.deterministic.as_ref().map(|deterministic| {
            let boot = Duration::from_nanos(deterministic.wall_clock_ns);
            FixedTime {
                boot,
                now: boot,
                modified: HashMap::new(),
            }
        });
        Self {
            caller: Owner {
                uid: geteuid().as_raw(),
                gid: getegid().as_raw(),
            },
            root_owner: options.root_owner,
            writable_owner: options.writable_owner,
            pretended_owners: HashMap::new(),
            fixed_time,
            lagging_time: None,
        }
    }

    pub fn is_deterministic(&self) -> bool {
        self.fixed_time.is_some()
    }

    pub fn can_give_files_away(&self) -> bool {
        self.caller.uid == 0
    }

    pub fn cache_seconds(&self, writable: bool) -> u64 {
        if writable && !self.is_deterministic() {
            WRITABLE_CACHE_SECONDS
        } else {
            FOREVER_SECONDS
        }
    }

    pub fn owner(&self, metadata: &Metadata, writable: bool) -> Owner {
        if let Some(&pretended) = self.pretended_owners.get(&Identity::of(metadata)) {
            return pretended;
        }
        let real = Owner {
            uid: metadata.uid(),
            gid: metadata.gid(),
        };
        if self.can_give_files_away() {
            return real;
        }
        let stand_in = if writable {
            self.writable_owner
        } else {
            self.root_owner
        };
        Owner {
            uid: if real.uid == self.caller.uid {
                stand_in.uid
            } else {
                real.uid
            },
            gid: if real.gid == self.caller.gid {
                stand_in.gid
            } else {
                real.gid
            },
        }
    }

    /// Shows the file as `owner`'s for the rest of the run, or with `None` as it is on the host.
    pub fn pretend_owner(&mut self, identity: Identity, owner: Option<Owner>) {
        match owner {
            Some(owner) => self.pretended_owners.insert(identity, owner),
            None => self.pretended_owners.remove(&identity),
        };
    }

    /// Notes that the guest has changed a file or folder, at `time` if it chose one.
    pub fn modified(&mut self, identity: Identity, time: Option<Duration>) {
        if let Some(fixed) = &mut self.fixed_time {
            fixed.now += LOGICAL_TICK;
            fixed.modified.insert(identity, time.unwrap_or(fixed.now));
        }
        match (&mut self.lagging_time, time) {
            (Some(lagging), None) => lagging.modified(identity),
            (Some(lagging), Some(_)) => lagging.forget(identity),
            (None, _) => {}
        }
    }

    pub fn deleted(&mut self, identity: Identity) {
        self.pretended_owners.remove(&identity);
        if let Some(fixed) = &mut self.fixed_time {
            fixed.modified.remove(&identity);
        }
        if let Some(lagging) = &mut self.lagging_time {
            lagging.forget(identity);
        }
    }

    pub fn of(&self, id: NodeId, metadata: &Metadata, writable: bool) -> Attr {
        let Owner { uid, gid } = self.owner(metadata, writable);
        let nanoseconds = |part: i64| u32::try_from(part).unwrap_or(0);
        let mut attr = Attr {
            ino: id.0,
            size: metadata.size(),
            blocks: metadata.blocks(),
            // The guest reads these back as signed, so times before 1970 survive.
            atime: metadata.atime().cast_unsigned(),
            mtime: metadata.mtime().cast_unsigned(),
            ctime: metadata.ctime().cast_unsigned(),
            atimensec: nanoseconds(metadata.atime_nsec()),
            mtimensec: nanoseconds(metadata.mtime_nsec()),
            ctimensec: nanoseconds(metadata.ctime_nsec()),
            mode: metadata.mode(),
            nlink: u32::try_from(metadata.nlink()).unwrap_or(u32::MAX),
            uid,
            gid,
            rdev: u32::try_from(metadata.rdev()).unwrap_or(0),
            blksize: PREFERRED_IO_SIZE,
            flags: 0,
        };
        if let Some(fixed) = &self.fixed_time {
            fixed.apply(&mut attr, metadata);
        }
        if let Some(lagging) = &self.lagging_time {
            lagging.apply(&mut attr, metadata);
        }
        attr
    }
}

impl FixedTime {
    fn apply(&self, attr: &mut Attr, metadata: &Metadata) {
        let split = |time: Duration| (time.as_secs(), time.subsec_nanos());
        (attr.atime, attr.atimensec) = split(self.boot);
        (attr.ctime, attr.ctimensec) = split(self.boot);
        match self.modified.get(&Identity::of(metadata)) {
            Some(&time) => (attr.mtime, attr.mtimensec) = split(time),
            // Python's bytecode cache and make compare the times of regular files.
            None if metadata.is_file() => {}
            None => (attr.mtime, attr.mtimensec) = split(self.boot),
        }
        if metadata.is_dir() {
            // A link count of 1 means that the number of subfolders is unknown.
            (attr.size, attr.nlink) = (BLOCK_SIZE.into(), attr.nlink.min(1));
        }
        attr.blocks = attr.size.div_ceil(512);
    }
}

/// A folder with nothing of the host's in it.
pub fn empty_folder(id: NodeId) -> Attr {
    Attr {
        ino: id.0,
        mode: libc::S_IFDIR | 0o755,
        nlink: 2,
        blksize: BLOCK_SIZE,
        ..Attr::default()
    }
}
