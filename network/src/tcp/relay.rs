//! Carries one connection's bytes, its two ends of file and its reset between the guest and a socket.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::time::Duration;

use smoltcp::socket::tcp::{RecvError, State};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::endpoint::Endpoint;
use crate::outbox::Outbox;
use crate::parcel::Inbox;

/// As long as Linux waits.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(127);

/// The half of a connection that faces the guest.
pub struct GuestSide<'a> {
    pub endpoint: Endpoint,
    pub inbox: &'a mut Inbox,
    pub outbox: &'a Outbox,
}

impl GuestSide<'_> {
    pub async fn receive(&mut self, packet: &[u8]) {
        if let Some(answer) = self.endpoint.receive(packet) {
            self.outbox.send(answer).await;
        }
    }

    async fn transmit(&mut self) {
        while let Some(frame) = self.endpoint.transmit() {
            self.outbox.send(frame).await;
        }
    }

    /// Waits for packets or a timer. Returns `false` once the guest has gone.
    async fn wait(&mut self, or_for: impl Future<Output = ()>) -> bool {
        let timer = self.endpoint.next_timer();
        let mut packet = tokio::select! {
            packet = self.inbox.recv() => match packet {
                None => return false,
                packet => packet,
            },
            () = sleep(timer.unwrap_or_default()), if timer.is_some() => None,
            () = or_for => None,
        };
        while let Some(taken) = packet {
            self.receive(&taken).await;
            packet = self.inbox.try_recv().ok();
        }
        true
    }

    /// Says whether the connection came about.
    pub async fn shake_hands(&mut self) -> bool {
        let shake = async {
            while matches!(self.state(), State::SynSent | State::SynReceived) {
                self.transmit().await;
                if !self.wait(std::future::pending()).await {
                    break;
                }
            }
        };
        let _ = timeout(HANDSHAKE_PATIENCE, shake).await;
        // It may have been used and reset already.
        self.endpoint.socket().may_send() || self.endpoint.socket().can_recv()
    }

    fn state(&mut self) -> State {
        self.endpoint.socket().state()
    }
}

/// The half that faces the host. Dropped before the guest's end of file, it resets the connection,
/// so that a stream that was cut short cannot pass for whole.
pub struct HostSide {
    stream: TcpStream,
    has_sent_end: bool,
}

impl HostSide {
    pub fn new(stream: TcpStream) -> Self {
        // These fail only for a connection that is reset already, which its first use shows.
        let _ = stream.set_nodelay(true);
        let _ = SockRef::from(&stream).set_linger(Some(Duration::ZERO));
        Self {
            stream,
            has_sent_end: false,
        }
    }

    /// Writes what the guest has sent, as far as that needs no wait.
    fn write_from(&mut self, guest: &mut Endpoint) -> io::Result<()> {
        while !self.has_sent_end {
            let written = guest.socket().recv(|bytes| match bytes {
                [] => (0, Ok(0)),
                _ => counted(self.stream.try_write(bytes)),
            });
            match written {
                Ok(Ok(0)) | Err(RecvError::InvalidState) => break,
                Ok(Ok(_)) => {}
                Ok(Err(error)) => return unless_it_would_block(error),
                Err(RecvError::Finished) => {
                    self.has_sent_end = true;
                    let socket = SockRef::from(&self.stream);
                    socket.set_linger(None)?;
                    socket.shutdown(Shutdown::Write)?;
                }
            }
        }
        Ok(())
    }

    /// Reads what the guest has room for, and says whether the end of file came.
    fn read_into(&self, guest: &mut Endpoint) -> io::Result<bool> {
        let read = |room: &mut [u8]| counted(self.stream.try_read(room));
        while guest.socket().can_send() {
            match guest.socket().send(read).map_err(io::Error::other)? {
                Ok(0) => return Ok(true),
                Ok(_) => {}
                Err(error) => return unless_it_would_block(error).map(|()| false),
            }
        }
        Ok(false)
    }
}

fn counted(outcome: io::Result<usize>) -> (usize, io::Result<usize>) {
    (*outcome.as_ref().unwrap_or(&0), outcome)
}

fn unless_it_would_block(error: io::Error) -> io::Result<()> {
    match error.kind() {
        ErrorKind::WouldBlock => Ok(()),
        _ => Err(error),
    }
}

/// Returns when the connection is over. Neither side is read faster than the other takes it.
pub async fn relay(mut guest: GuestSide<'_>, mut host: HostSide) {
    let (mut host_has_failed, mut both_have_ended) = (false, false);
    loop {
        host_has_failed |= host.write_from(&mut guest.endpoint).is_err();
        match host.read_into(&mut guest.endpoint) {
            Ok(true) if !host_has_failed => guest.endpoint.socket().close(),
            Ok(_) => {}
            Err(_) => host_has_failed = true,
        }
        guest.transmit().await;
        if host_has_failed {
            guest.endpoint.socket().abort();
            return guest.transmit().await;
        }
        both_have_ended |= matches!(
            guest.state(),
            State::LastAck | State::Closing | State::TimeWait
        );
        // No frame is ever lost on its way to the guest, so TIME-WAIT has nothing to wait for.
        if !guest.endpoint.socket().is_active() {
            break;
        }
        let socket = guest.endpoint.socket();
        let wishes = [
            (socket.can_send(), Interest::READABLE),
            (socket.can_recv(), Interest::WRITABLE),
        ];
        let interest = (wishes.into_iter().filter(|(is_wished, _)| *is_wished))
            .fold(Interest::ERROR, |all, (_, more)| all | more);
        let host_is_ready = async {
            let ready = host.stream.ready(interest).await;
            host_has_failed = ready.map_or(true, |ready| ready.is_error());
        };
        if !guest.wait(host_is_ready).await {
            break;
        }
    }
    guest.inbox.close();
    // A stream that has its end is owed to the host whole. A reset must not wait for a reader, which
    // may be stuck in a write.
    let is_owed = both_have_ended || matches!(guest.state(), State::CloseWait | State::TimeWait);
    while host.write_from(&mut guest.endpoint).is_ok() && guest.endpoint.socket().can_recv() {
        if !is_owed || host.stream.writable().await.is_err() {
            break;
        }
    }
}
