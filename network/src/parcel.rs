//! Bytes on their way, within a budget that several queues share.

use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// What a queue and the allocator take for each parcel, so that empty ones count too.
const OVERHEAD_BYTES: usize = 128;

/// What the guest has sent to one flow.
pub type Inbox = mpsc::UnboundedReceiver<Parcel>;
pub type ParcelSender = mpsc::UnboundedSender<Parcel>;

/// Its bytes count against their budget until it is dropped.
pub struct Parcel {
    bytes: Vec<u8>,
    _share: OwnedSemaphorePermit,
}

impl Deref for Parcel {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

pub struct Budget(Arc<Semaphore>);

fn cost(bytes: &[u8]) -> u32 {
    u32::try_from(bytes.len() + OVERHEAD_BYTES).unwrap_or(u32::MAX)
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes)))
    }

    /// `None` if there is no room now.
    pub fn try_wrap(&self, bytes: Vec<u8>) -> Option<Parcel> {
        let _share = self.0.clone().try_acquire_many_owned(cost(&bytes)).ok()?;
        Some(Parcel { bytes, _share })
    }

    /// Waits for room, in turn with the others. `None` once the budget is closed.
    pub async fn wrap(&self, bytes: Vec<u8>) -> Option<Parcel> {
        let _share = self.0.clone().acquire_many_owned(cost(&bytes)).await.ok()?;
        Some(Parcel { bytes, _share })
    }

    pub fn close(&self) {
        self.0.close();
    }
}
