//! Opens the second half of a connection, whichever side has asked for the first.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::endpoint::Endpoint;
use super::places::Place;
use super::relay::{GuestSide, HostSide, relay};
use crate::addresses::{GUEST, MTU};
use crate::frames::{self, Ends};
use crate::notice::{Notice, Notices};
use crate::outbox::Outbox;
use crate::parcel::Inbox;
use crate::publication::Publication;
use crate::stack::Stack;

/// How long a client is kept waiting for a server that has not started yet.
const START_PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// What is known of the server behind a published port.
pub struct Published {
    pub publication: Publication,
    /// The guest takes packets for its 127.0.0.1 from the network.
    pub reaches_loopback: bool,
    pub was_on_loopback: AtomicBool,
    pub has_started: AtomicBool,
}

impl Published {
    /// The likeliest first.
    fn addresses(&self) -> &'static [Ipv4Addr] {
        match (self.reaches_loopback, self.was_on_loopback.load(Relaxed)) {
            (false, _) => &[GUEST],
            (true, false) => &[GUEST, Ipv4Addr::LOCALHOST],
            (true, true) => &[Ipv4Addr::LOCALHOST, GUEST],
        }
    }
}

/// A connection of which one half has been asked for.
pub struct Opening {
    pub ends: Ends,
    pub inbox: Inbox,
    pub outbox: Arc<Outbox>,
    pub notices: Notices,
    pub place: Place,
}

impl Opening {
    fn guest_side(&mut self, endpoint: Endpoint) -> GuestSide<'_> {
        GuestSide {
            endpoint,
            inbox: &mut self.inbox,
            outbox: &self.outbox,
        }
    }

    /// Drops the guest's packets until it has gone.
    async fn ignore_guest(&mut self) {
        while self.inbox.recv().await.is_some() {}
    }

    /// The guest's request, which is first in the inbox, is answered only when the host's has been.
    pub async fn outward(mut self, destination: SocketAddr) -> Option<()> {
        let request = self.inbox.recv().await?;
        let connected = tokio::select! {
            connected = TcpStream::connect(destination) => connected,
            () = self.ignore_guest() => return None,
        };
        let stream = connected.inspect_err(|error| {
            tracing::debug!("the guest cannot connect to {destination}: {error}");
            self.notices.check(error);
            self.outbox.offer(match error.kind() {
                ErrorKind::ConnectionRefused => Stack::new(MTU).receive(&request),
                _ => frames::host_unreachable(self.ends, &request),
            });
        });
        let host = HostSide::new(stream.ok()?);
        let mut guest =
            self.guest_side(Endpoint::listening(self.ends.remote, self.place.window())?);
        guest.receive(&request).await;
        drop(request);
        if guest.shake_hands().await {
            relay(guest, host).await;
        }
        Some(())
    }

    /// A client that the guest refuses gets a reset.
    pub async fn inward(mut self, client: TcpStream, server: Arc<Published>) -> Option<()> {
        let (host, arrival, mut pause) = (HostSide::new(client), Instant::now(), FIRST_PAUSE);
        loop {
            for &address in server.addresses() {
                let port = SocketAddrV4::new(address, self.ends.guest.port());
                let mut guest = self.guest_side(Endpoint::connecting(
                    self.ends.remote,
                    port,
                    self.place.window(),
                )?);
                if guest.shake_hands().await {
                    server.has_started.store(true, Relaxed);
                    server.was_on_loopback.store(address != GUEST, Relaxed);
                    relay(guest, host).await;
                    return Some(());
                }
            }
            if server.has_started.load(Relaxed) && pause == FIRST_PAUSE {
                return None;
            }
            if arrival.elapsed() > START_PATIENCE {
                self.notices.post(Notice::NobodyListens(server.publication));
                return None;
            }
            timeout(pause, self.ignore_guest()).await.err()?;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
