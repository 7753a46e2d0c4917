//! What the user is to hear while the emulated host starts.

use std::path::Path;
use std::{fmt, io};

use crate::{Error, Unusable};

/// Each displays as one line.
pub enum News<'a> {
    /// The user now waits for a boot.
    Booting {
        for_snapshot: bool,
    },
    SnapshotUnusable(Unusable),
    SnapshotNotKept {
        folder: &'a Path,
        cause: io::Error,
    },
    Retrying(Error),
    Unpatched {
        release: &'a str,
    },
}

impl fmt::Display for News<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Booting { for_snapshot: true } => {
                f.write_str("booting once, for later runs to start from")
            }
            Self::Booting { .. } => f.write_str("booting"),
            Self::SnapshotUnusable(why) => write!(f, "the snapshot {why}; making a new one"),
            Self::SnapshotNotKept { folder, cause } => write!(
                f,
                "cannot keep a snapshot in {}, so the next run will boot too: {cause}",
                folder.display()
            ),
            Self::Retrying(Error::Died { how, .. }) => {
                write!(f, "the emulated host {how} while booting; trying once more")
            }
            Self::Retrying(error) => write!(f, "{error} while booting; trying once more"),
            Self::Unpatched { release } => write!(
                f,
                "warning: the kvm_amd of kernel {release} could not be adapted to QEMU, so the guest \
                 may hang; give --timeout, and try `vmprof image fetch --update {}`",
                images::Series::EMULATED_HOST,
            ),
        }
    }
}
