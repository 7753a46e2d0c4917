//! The network as its caller sees it.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::addresses::Reach;
use crate::listeners::{BindError, Listener};
use crate::notice::{Notice, Notices};
use crate::outbox::Outbox;
use crate::parcel::{Budget, Parcel};
use crate::publication::Publication;
use crate::router::Router;

/// Frames from the guest that wait past this are dropped.
const FROM_GUEST_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub published: Vec<Publication>,
    /// With `None` the guest can only answer.
    pub reach: Option<Reach>,
    /// The guest takes packets for its 127.0.0.1 from the network.
    pub reaches_loopback: bool,
}

pub struct Network {
    published: Vec<Publication>,
    bell: UnixStream,
    outbox: Arc<Outbox>,
    notices: Notices,
    budget: Budget,
    router: Mutex<Option<RouterThread>>,
}

struct RouterThread {
    start: Option<oneshot::Sender<()>>,
    from_guest: mpsc::UnboundedSender<Vec<Parcel>>,
    thread: JoinHandle<()>,
}

impl Network {
    /// Binds the published ports. Their clients wait until [`Self::start`].
    pub fn new(options: Options) -> Result<Self, BindError> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().map_err(BindError::Start)?;
        let listeners = {
            let _within = runtime.enter();
            let listeners = options.published.into_iter().map(Listener::bind);
            listeners.collect::<Result<Vec<_>, _>>()?
        };
        let published = listeners.iter().map(|it| it.publication).collect();
        let (outbox, bell) = Outbox::new().map_err(BindError::Start)?;
        let (outbox, notices) = (Arc::new(outbox), Notices::default());
        let router = Router::new(options.reach, outbox.clone(), notices.clone());
        let ((start, started), (from_guest, batches)) =
            (oneshot::channel(), mpsc::unbounded_channel());
        let route = move || {
            if started.blocking_recv().is_ok() {
                runtime.block_on(router.run(batches, listeners, options.reaches_loopback));
            }
        };
        let thread = thread::Builder::new().name("network".into()).spawn(route);
        let router = RouterThread {
            start: Some(start),
            from_guest,
            thread: thread.map_err(BindError::Start)?,
        };
        Ok(Self {
            published,
            bell,
            outbox,
            notices,
            budget: Budget::new(FROM_GUEST_BYTES),
            router: Mutex::new(Some(router)),
        })
    }

    /// In the order of [`Options::published`], with the ports that they have got.
    pub fn published(&self) -> &[Publication] {
        &self.published
    }

    /// Gets a byte when frames wait, unless [`Self::take_frames`] has said so already.
    pub fn bell(&self) -> &UnixStream {
        &self.bell
    }

    /// Until this, nothing of the run reaches the guest.
    pub fn start(&self) {
        if let Some(start) = self.router.lock().as_mut().and_then(|it| it.start.take()) {
            let _ = start.send(());
        }
    }

    pub fn give_frames<'a>(&self, frames: impl Iterator<Item = &'a [u8]>) {
        let batch: Vec<_> = (frames.filter_map(|it| self.budget.try_wrap(it.to_vec()))).collect();
        if let Some(router) = self.router.lock().as_ref().filter(|_| !batch.is_empty()) {
            let _ = router.from_guest.send(batch);
        }
    }

    /// Gives `take` frames for the guest until they have `limit` bytes, and says whether more wait.
    pub fn take_frames(&self, limit: usize, take: impl FnMut(&[u8])) -> bool {
        self.outbox.take(limit, take)
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        self.notices.take()
    }

    /// The guest has gone. Passes on what it had sent, and resets the connections that it left open.
    pub fn finish(&self) -> io::Result<()> {
        let Some(thread) = self.router.lock().take().map(|router| router.thread) else {
            return Ok(());
        };
        (thread.join()).map_err(|_| io::Error::other("the guest's network has panicked"))
    }
}
