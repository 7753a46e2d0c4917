//! What a mark may have beside its words: whose work its region holds, and how much that was so far.

use serde::{Deserialize, Serialize};

/// Whose work a region holds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Scope {
    #[default]
    Guest,
    Process(u32),
    Thread(u32),
}

/// One event's count at a mark. It has any origin and may wrap, so only a difference means anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExactCount {
    /// Its index in the header.
    pub event: u16,
    pub user: u64,
    pub kernel: u64,
}

impl ExactCount {
    pub fn zero(event: u16) -> Self {
        let (user, kernel) = (0, 0);
        Self {
            event,
            user,
            kernel,
        }
    }
}

/// Belongs to the last mark before it in the file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MarkCounts {
    pub scope: Scope,
    pub counts: Vec<ExactCount>,
}
