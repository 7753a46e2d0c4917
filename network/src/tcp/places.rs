//! Bounds the number of connections, and with that their memory.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::endpoint::Window;
use crate::notice::{Notice, Notices};

const MAX_CONNECTIONS: usize = 4096;
/// A few connections need wide windows to keep the guest busy. Many do so anyway.
const MAX_WIDE_CONNECTIONS: usize = 64;

#[derive(Clone)]
pub struct Places {
    free: Arc<Semaphore>,
    wide: Arc<Semaphore>,
    pub notices: Notices,
}

/// That of one connection.
pub struct Place {
    _place: OwnedSemaphorePermit,
    wide: Option<OwnedSemaphorePermit>,
}

impl Place {
    pub fn window(&self) -> Window {
        self.wide.as_ref().map_or(Window::Narrow, |_| Window::Wide)
    }
}

impl Places {
    pub fn new(notices: Notices) -> Self {
        Self {
            free: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            wide: Arc::new(Semaphore::new(MAX_WIDE_CONNECTIONS)),
            notices,
        }
    }

    fn place(&self, _place: OwnedSemaphorePermit) -> Place {
        let wide = self.wide.clone().try_acquire_owned().ok();
        Place { _place, wide }
    }

    pub fn try_take(&self) -> Option<Place> {
        let tell = |_: &_| (self.notices).post(Notice::TooManyConnections(MAX_CONNECTIONS));
        let free = self.free.clone().try_acquire_owned().inspect_err(tell);
        Some(self.place(free.ok()?))
    }

    pub async fn take(&self) -> Option<Place> {
        match self.try_take() {
            None => Some(self.place(self.free.clone().acquire_owned().await.ok()?)),
            place => place,
        }
    }
}
