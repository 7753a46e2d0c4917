//! The guest's peer in one TCP connection. It does no input or output.

use std::net::SocketAddrV4;
use std::time::Duration;

use smoltcp::iface::SocketHandle;
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::wire::{ETHERNET_HEADER_LEN, Ipv4Packet, TcpPacket};

use crate::stack::{self, Stack};

/// Long enough for a quick client's next request to carry the acknowledgement.
const ACK_DELAY: Duration = Duration::from_millis(1);

/// How much a connection holds in each direction.
#[derive(Clone, Copy, Debug)]
pub enum Window {
    Narrow,
    Wide,
}

impl Window {
    /// Four fit, since Linux is quick to acknowledge only every second one.
    fn packet_bytes(self) -> u16 {
        match self {
            Self::Narrow => u16::MAX / 4,
            Self::Wide => u16::MAX,
        }
    }

    /// One short of a power of two. With any other size, smoltcp scales the window of its SYN, which
    /// is not to be scaled, past the end of the buffer.
    fn bytes(self) -> usize {
        4 * usize::from(self.packet_bytes()) + 3
    }
}

pub struct Endpoint {
    stack: Stack,
    handle: SocketHandle,
}

/// With timestamps, the guest lets a new connection have the ports of one in TIME-WAIT.
fn timestamp() -> u32 {
    (stack::now().total_millis().cast_unsigned() & 0xffff_ffff) as u32
}

/// Makes two frames of one that has both bytes and a FIN.
fn split_off_fin(frame: &[u8]) -> Option<[Vec<u8>; 2]> {
    let ip = Ipv4Packet::new_checked(frame.get(ETHERNET_HEADER_LEN..)?).ok()?;
    let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
    if !tcp.fin() || tcp.payload().is_empty() {
        return None;
    }
    let tcp_start = ETHERNET_HEADER_LEN + usize::from(ip.header_len());
    let mut bytes = frame.to_vec();
    TcpPacket::new_unchecked(&mut bytes[tcp_start..]).set_fin(false);
    let mut fin = frame[..tcp_start + usize::from(tcp.header_len())].to_vec();
    Ipv4Packet::new_unchecked(&mut fin[ETHERNET_HEADER_LEN..])
        .set_total_len(u16::from(ip.header_len()) + u16::from(tcp.header_len()));
    TcpPacket::new_unchecked(&mut fin[tcp_start..])
        .set_seq_number(tcp.seq_number() + tcp.payload().len());
    Some([bytes, fin])
}

impl Endpoint {
    fn new(window: Window) -> Self {
        let buffer = || SocketBuffer::new(vec![0; window.bytes()]);
        let mut socket = Socket::new(buffer(), buffer());
        // Whoever wrote the bytes has decided that already.
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(Some(ACK_DELAY.into()));
        socket.set_tsval_generator(Some(timestamp));
        let mut stack = Stack::new(window.packet_bytes());
        let handle = stack.sockets.add(socket);
        Self { stack, handle }
    }

    /// `None` for an address that cannot be connected to.
    pub fn listening(address: SocketAddrV4, window: Window) -> Option<Self> {
        let mut endpoint = Self::new(window);
        endpoint.socket().listen(address).ok()?;
        Some(endpoint)
    }

    pub fn connecting(from: SocketAddrV4, guest: SocketAddrV4, window: Window) -> Option<Self> {
        let mut endpoint = Self::new(window);
        let (context, sockets) = endpoint.stack.parts();
        let socket: &mut Socket = sockets.get_mut(endpoint.handle);
        socket.connect(context, guest, from).ok()?;
        Some(endpoint)
    }

    pub fn socket(&mut self) -> &mut Socket<'static> {
        self.stack.sockets.get_mut(self.handle)
    }

    /// Takes a frame, and returns any that answers it at once.
    pub fn receive(&mut self, frame: &[u8]) -> Option<Vec<u8>> {
        // smoltcp honours a FIN even when it cuts the bytes before it off at the window's edge. That
        // edge is rounded, so it can move back behind what the guest was entitled to send.
        match split_off_fin(frame) {
            Some([bytes, fin]) => self.stack.receive(&bytes).or(self.stack.receive(&fin)),
            None => self.stack.receive(frame),
        }
    }

    /// The next frame for the guest.
    pub fn transmit(&mut self) -> Option<Vec<u8>> {
        self.stack.transmit()
    }

    pub fn next_timer(&mut self) -> Option<Duration> {
        self.stack.next_timer()
    }
}
