//! The flows of UDP. They never end by themselves, so the one unused for longest makes room.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;

use socket2::SockRef;
use tokio::net::UdpSocket;
use tokio::task::JoinHandle;

use crate::addresses::{GUEST, HOST};
use crate::frames::{self, Ends, Key, MAX_DATAGRAM_BYTES};
use crate::outbox::Outbox;

const MAX_FLOWS: usize = 1024;

/// A client of a published port, with that port's address.
type Client = (SocketAddr, SocketAddr);

struct Flow {
    socket: Arc<UdpSocket>,
    peer: SocketAddr,
    origin: Origin,
    last_use: u64,
}

enum Origin {
    /// With the task that passes the answers on.
    Guest(JoinHandle<()>),
    Client(Client),
}

pub struct UdpFlows {
    flows: HashMap<Key, Flow>,
    by_client: HashMap<Client, Key>,
    outbox: Arc<Outbox>,
    uses: u64,
    evicted: Option<JoinHandle<()>>,
}

impl UdpFlows {
    pub fn new(outbox: Arc<Outbox>) -> Self {
        Self {
            flows: HashMap::new(),
            by_client: HashMap::new(),
            outbox,
            uses: 0,
            evicted: None,
        }
    }

    fn used(&mut self, key: Key) -> Option<&Flow> {
        self.uses += 1;
        let flow = self.flows.get_mut(&key)?;
        flow.last_use = self.uses;
        Some(flow)
    }

    fn add(&mut self, key: Key, socket: Arc<UdpSocket>, peer: SocketAddr, origin: Origin) {
        let is_full = self.flows.len() >= MAX_FLOWS;
        let oldest = is_full.then(|| self.flows.iter().min_by_key(|(_, flow)| flow.last_use));
        let oldest = oldest.flatten().map(|(key, _)| *key);
        match oldest.and_then(|key| Some(self.flows.remove(&key)?.origin)) {
            Some(Origin::Guest(task)) => self.evicted = Some(task),
            Some(Origin::Client(client)) => drop(self.by_client.remove(&client)),
            None => {}
        }
        let flow = Flow {
            socket,
            peer,
            origin,
            last_use: self.uses,
        };
        self.flows.insert(key, flow);
    }

    /// Closes the socket of the flow that has last made room. It must follow each new flow.
    pub async fn close_evicted(&mut self) {
        if let Some(task) = self.evicted.take() {
            task.abort();
            let _ = task.await;
        }
    }

    pub fn has(&self, ends: Ends) -> bool {
        self.flows.contains_key(&ends.key())
    }

    /// Starts a flow that the guest has asked for.
    pub fn open(&mut self, ends: Ends, peer: SocketAddr) -> io::Result<()> {
        let socket = match peer {
            SocketAddr::V4(_) => std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
            SocketAddr::V6(_) => std::net::UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
        }?;
        socket.connect(peer)?;
        socket.set_nonblocking(true)?;
        let socket = Arc::new(UdpSocket::from_std(socket)?);
        let task = tokio::spawn(pass_answers(socket.clone(), ends, self.outbox.clone()));
        self.add(ends.key(), socket, peer, Origin::Guest(task));
        Ok(())
    }

    pub fn send_from_guest(&mut self, ends: Ends, payload: &[u8]) {
        let Some(flow) = self.used(ends.key()) else {
            return;
        };
        // Not through tokio, which takes a new socket for full until it has polled it.
        let sent = SockRef::from(&*flow.socket).send_to(payload, &flow.peer.into());
        if sent.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            self.outbox.offer(Some(frames::port_unreachable(ends)));
        }
    }

    /// A new client comes from the first of `host_ports` that is free.
    pub fn send_from_client(
        &mut self,
        datagram: Datagram,
        host_ports: impl Iterator<Item = u16>,
    ) -> Option<()> {
        let client = (datagram.client, datagram.published_at);
        let key = match self.by_client.get(&client) {
            Some(&key) => key,
            None => {
                let key_of = |port| (datagram.guest_port, SocketAddrV4::new(HOST, port));
                let key = (host_ports.map(key_of)).find(|key| !self.flows.contains_key(key))?;
                self.add(key, datagram.socket, client.0, Origin::Client(client));
                self.by_client.insert(client, key);
                key
            }
        };
        self.used(key);
        let ends = Ends {
            guest: SocketAddrV4::new(GUEST, key.0),
            remote: key.1,
        };
        self.outbox.offer(frames::datagram(ends, &datagram.payload));
        Some(())
    }
}

/// One that has come to a published port.
pub struct Datagram {
    pub socket: Arc<UdpSocket>,
    pub published_at: SocketAddr,
    pub guest_port: u16,
    pub client: SocketAddr,
    pub payload: Vec<u8>,
}

async fn pass_answers(socket: Arc<UdpSocket>, ends: Ends, outbox: Arc<Outbox>) {
    // One more byte tells a datagram that is too long from one that just fits.
    let mut payload = vec![0; MAX_DATAGRAM_BYTES + 1];
    loop {
        outbox.offer(match socket.recv(&mut payload).await {
            Ok(length) => frames::datagram(ends, &payload[..length]),
            Err(_) => Some(frames::port_unreachable(ends)),
        });
    }
}
