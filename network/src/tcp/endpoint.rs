//! The guest's peer in one TCP connection. It does no input or output.

use std::net::SocketAddrV4;
use std::time::Duration;

use smoltcp::iface::SocketHandle;
use smoltcp::socket::tcp::{Socket, SocketBuffer};

use crate::stack::{self, Stack};

/// The largest window that needs no scaling. A scaled one is rounded, so its edge can move back,
/// and smoltcp then cuts off bytes that the guest was entitled to send.
const RECEIVE_BYTES: usize = u16::MAX as usize;
const SEND_BYTES: usize = 128 << 10;
/// Long enough for a quick client's next request to carry the acknowledgement.
const ACK_DELAY: Duration = Duration::from_millis(1);

pub struct Endpoint {
    stack: Stack,
    handle: SocketHandle,
}

/// With timestamps, the guest lets a new connection have the ports of one in TIME-WAIT.
fn timestamp() -> u32 {
    (stack::now().total_millis().cast_unsigned() & 0xffff_ffff) as u32
}

impl Endpoint {
    fn new() -> Self {
        let [receive, send] = [RECEIVE_BYTES, SEND_BYTES].map(|it| SocketBuffer::new(vec![0; it]));
        let mut socket = Socket::new(receive, send);
        // Whoever wrote the bytes has decided that already.
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(Some(ACK_DELAY.into()));
        socket.set_tsval_generator(Some(timestamp));
        let mut stack = Stack::new();
        let handle = stack.sockets.add(socket);
        Self { stack, handle }
    }

    /// `None` for an address that cannot be connected to.
    pub fn listening(address: SocketAddrV4) -> Option<Self> {
        let mut endpoint = Self::new();
        endpoint.socket().listen(address).ok()?;
        Some(endpoint)
    }

    pub fn connecting(from: SocketAddrV4, guest: SocketAddrV4) -> Option<Self> {
        let mut endpoint = Self::new();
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
        self.stack.receive(frame)
    }

    /// The next frame for the guest.
    pub fn transmit(&mut self) -> Option<Vec<u8>> {
        self.stack.transmit()
    }

    pub fn next_timer(&mut self) -> Option<Duration> {
        self.stack.next_timer()
    }
}
