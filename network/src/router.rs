//! Gives each frame of the guest, and each arrival at a published port, to its flow.

use std::collections::HashMap;
use std::iter::Cycle;
use std::net::SocketAddrV4;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::addresses::{GUEST, HOST, MTU, Reach, is_one_machine};
use crate::dhcp;
use crate::frames::{self, Ends, FromGuest, Key};
use crate::listeners::{Arrival, Listener};
use crate::notice::Notices;
use crate::outbox::Outbox;
use crate::parcel::{Parcel, ParcelSender};
use crate::stack::Stack;
use crate::tcp::{Opening, Place, Places};
use crate::udp::UdpFlows;

/// What clients of published ports come from, in turn.
const HOST_PORTS: RangeInclusive<u16> = 1024..=u16::MAX;
const WAITING_ARRIVALS: usize = 64;
/// How long the guest's last bytes may wait for a reader, once it has gone.
const LAST_PATIENCE: Duration = Duration::from_secs(10);

pub struct Router {
    reach: Option<Reach>,
    outbox: Arc<Outbox>,
    notices: Notices,
    places: Places,
    inboxes: HashMap<Key, ParcelSender>,
    connections: JoinSet<Key>,
    udp: UdpFlows,
    /// Answers what belongs to no flow.
    bare_stack: Stack,
    host_ports: Cycle<RangeInclusive<u16>>,
}

impl Router {
    pub fn new(reach: Option<Reach>, outbox: Arc<Outbox>, notices: Notices) -> Self {
        Self {
            reach,
            udp: UdpFlows::new(outbox.clone()),
            outbox,
            places: Places::new(notices.clone()),
            notices,
            inboxes: HashMap::new(),
            connections: JoinSet::new(),
            bare_stack: Stack::new(MTU),
            host_ports: HOST_PORTS.cycle(),
        }
    }

    /// Runs until `from_guest` is closed, and what it held has been passed on.
    pub async fn run(
        mut self,
        mut from_guest: mpsc::UnboundedReceiver<Vec<Parcel>>,
        listeners: Vec<Listener>,
        reaches_loopback: bool,
    ) {
        let (arrive, mut arrivals) = mpsc::channel(WAITING_ARRIVALS);
        let listen =
            |it: Listener| it.listen(arrive.clone(), self.places.clone(), reaches_loopback);
        let listeners: JoinSet<_> = listeners.into_iter().map(listen).collect();
        loop {
            tokio::select! {
                batch = from_guest.recv() => match batch {
                    Some(batch) => for frame in batch {
                        self.route(frame);
                        self.udp.close_evicted().await;
                    },
                    None => break,
                },
                Some(arrival) = arrivals.recv() => {
                    self.admit(arrival);
                    self.udp.close_evicted().await;
                }
                Some(Ok(key)) = self.connections.join_next() => {
                    // A new connection may have the same ports by now.
                    if self.inboxes.get(&key).is_some_and(ParcelSender::is_closed) {
                        self.inboxes.remove(&key);
                    }
                }
            }
        }
        drop((listeners, self.inboxes));
        self.outbox.close();
        let all_end = async { while self.connections.join_next().await.is_some() {} };
        let _ = tokio::time::timeout(LAST_PATIENCE, all_end).await;
    }

    fn route(&mut self, frame: Parcel) {
        match FromGuest::parse(&frame) {
            None => {}
            Some(FromGuest::Arp(request)) => self.outbox.offer(frames::arp_reply(request)),
            Some(FromGuest::IcmpForHost) => self.outbox.offer(self.bare_stack.receive(&frame)),
            Some(FromGuest::Udp { ends, payload }) => self.route_datagram(ends, payload),
            Some(FromGuest::Tcp { ends, opens }) => {
                let key = ends.key();
                if opens && self.inboxes.get(&key).is_none_or(ParcelSender::is_closed) {
                    self.open_outward(ends);
                }
                let stray = match self.inboxes.get(&key) {
                    Some(inbox) => inbox.send(frame).err().map(|refused| refused.0),
                    None => Some(frame),
                };
                (self.outbox).offer(stray.and_then(|stray| self.bare_stack.receive(&stray)));
            }
        }
    }

    fn route_datagram(&mut self, ends: Ends, payload: &[u8]) {
        if dhcp::is_request(ends) {
            return self.outbox.offer(dhcp::reply(payload, self.reach.as_ref()));
        }
        if !self.udp.has(ends)
            && let Some(peer) = self
                .reach
                .as_ref()
                .and_then(|it| it.destination(ends.remote))
            && let Err(error) = self.udp.open(ends, peer)
        {
            self.notices.check(&error);
        }
        if self.udp.has(ends) {
            self.udp.send_from_guest(ends, payload);
        } else if is_one_machine(*ends.remote.ip()) {
            self.outbox.offer(Some(frames::port_unreachable(ends)));
        }
    }

    fn open_outward(&mut self, ends: Ends) -> Option<()> {
        let destination = self.reach.as_ref()?.destination(ends.remote)?;
        let place = self.places.try_take()?;
        self.spawn(ends, place, |opening| opening.outward(destination));
        Some(())
    }

    fn admit(&mut self, arrival: Arrival) {
        let mut host_ports = self.host_ports.by_ref().take(HOST_PORTS.len());
        match arrival {
            Arrival::Datagram(datagram) => drop(self.udp.send_from_client(datagram, host_ports)),
            Arrival::Connection(client, server, place) => {
                let port = server.publication.guest_port;
                let is_free = |remote: &_| !self.inboxes.contains_key(&(port, *remote));
                let free =
                    host_ports.find_map(|it| Some(SocketAddrV4::new(HOST, it)).filter(is_free));
                if let Some(remote) = free {
                    let guest = SocketAddrV4::new(GUEST, port);
                    let ends = Ends { guest, remote };
                    self.spawn(ends, place, |opening| opening.inward(client, server));
                }
            }
        }
    }

    fn spawn<F: Future + Send + 'static>(
        &mut self,
        ends: Ends,
        place: Place,
        connection: impl FnOnce(Opening) -> F,
    ) {
        let ((sender, inbox), key) = (mpsc::unbounded_channel(), ends.key());
        self.inboxes.insert(key, sender);
        let connection = connection(Opening {
            ends,
            inbox,
            outbox: self.outbox.clone(),
            notices: self.notices.clone(),
            place,
        });
        self.connections.spawn(async move {
            connection.await;
            key
        });
    }
}
