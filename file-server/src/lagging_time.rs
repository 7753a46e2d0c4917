//! Modification times for a guest whose clock counts instructions, and so falls behind the host's.
//!
//! The host dates what the guest writes. To the guest that would lie in the future, and make would
//! complain and skip steps. So the guest is shown the time on its own clock.

use std::collections::HashMap;
use std::fs::Metadata;
use std::time::{Duration, UNIX_EPOCH};

use fuse_backend_rs::abi::fuse_abi::Attr;

use crate::tree::Identity;

#[derive(Clone, Default)]
pub struct LaggingTime {
    pub engine_ns: u64,
    /// The guest's date when the engine's clock was zero.
    epoch: Option<Duration>,
    changes: HashMap<Identity, Change>,
}

/// Each since the Unix epoch.
#[derive(Clone)]
struct Change {
    on_host: Duration,
    in_guest: Duration,
}

fn host_now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl LaggingTime {
    pub fn synchronise(&mut self, engine_ns: u64) {
        self.epoch = host_now().checked_sub(Duration::from_nanos(engine_ns));
    }

    /// The guest has just changed this file.
    pub fn modified(&mut self, identity: Identity) {
        if let Some(epoch) = self.epoch {
            let change = Change {
                on_host: host_now(),
                in_guest: epoch.saturating_add(Duration::from_nanos(self.engine_ns)),
            };
            self.changes.insert(identity, change);
        }
    }

    /// The file is gone, or has a time that the guest chose.
    pub fn forget(&mut self, identity: Identity) {
        self.changes.remove(&identity);
    }

    pub fn apply(&self, attr: &mut Attr, metadata: &Metadata) {
        let Some(change) = self.changes.get(&Identity::of(metadata)) else {
            return;
        };
        for (seconds, nanoseconds) in [
            (&mut attr.mtime, &mut attr.mtimensec),
            (&mut attr.ctime, &mut attr.ctimensec),
        ] {
            // A later time is that of another change.
            if (*seconds, *nanoseconds) <= split(change.on_host) {
                (*seconds, *nanoseconds) = split(change.in_guest);
            }
        }
    }
}

fn split(time: Duration) -> (u64, u32) {
    (time.as_secs(), time.subsec_nanos())
}
