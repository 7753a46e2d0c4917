//! The host's sockets for published ports.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::sync::mpsc;

use crate::frames::MAX_DATAGRAM_BYTES;
use crate::publication::{Protocol, Publication};
use crate::tcp::{Place, Places, Published};
use crate::udp::Datagram;

const BACKLOG: u32 = 4096;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot publish {publication}: {cause}{}", fix(cause))]
    Port {
        publication: Publication,
        cause: io::Error,
    },
    #[error("cannot start the guest's network: {0}")]
    Start(io::Error),
}

fn fix(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::AddrInUse => "; choose another port of the host, or 0 for any that is free",
        ErrorKind::PermissionDenied => "; choose a port of the host above 1023",
        ErrorKind::AddrNotAvailable => "; name an address of this machine",
        _ => "",
    }
}

pub enum Arrival {
    Connection(TcpStream, Arc<Published>, Place),
    Datagram(Datagram),
}

enum Socket {
    Tcp(TcpListener),
    Udp(UdpSocket),
}

pub struct Listener {
    /// With the port that the host has chosen, if it was left to.
    pub publication: Publication,
    socket: Socket,
}

impl Listener {
    /// It must be called within a runtime.
    pub fn bind(publication: Publication) -> Result<Self, BindError> {
        let bound = match publication.protocol {
            Protocol::Tcp => bind_tcp(publication.host),
            Protocol::Udp => bind_udp(publication.host),
        };
        let (host, socket) = bound.map_err(|cause| BindError::Port { publication, cause })?;
        let publication = Publication {
            host,
            ..publication
        };
        Ok(Self {
            publication,
            socket,
        })
    }

    /// Returns once nobody takes the `arrivals`.
    pub async fn listen(
        self,
        arrivals: mpsc::Sender<Arrival>,
        places: Places,
        reaches_loopback: bool,
    ) -> Option<()> {
        let publication = self.publication;
        match self.socket {
            Socket::Tcp(listener) => {
                let server = Arc::new(Published {
                    publication,
                    reaches_loopback,
                    was_on_loopback: false.into(),
                    has_started: false.into(),
                });
                loop {
                    match listener.accept().await {
                        Ok((client, _)) => {
                            let place = places.take().await?;
                            let arrival = Arrival::Connection(client, server.clone(), place);
                            arrivals.send(arrival).await.ok()?;
                        }
                        Err(error) => {
                            places.notices.check(&error);
                            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                        }
                    }
                }
            }
            Socket::Udp(socket) => {
                let (socket, mut buffer) = (Arc::new(socket), vec![0; MAX_DATAGRAM_BYTES + 1]);
                loop {
                    let Ok((length, client)) = socket.recv_from(&mut buffer).await else {
                        continue;
                    };
                    let datagram = Datagram {
                        socket: socket.clone(),
                        published_at: publication.host,
                        guest_port: publication.guest_port,
                        client,
                        payload: buffer[..length].to_vec(),
                    };
                    arrivals.send(Arrival::Datagram(datagram)).await.ok()?;
                }
            }
        }
    }
}

fn bind_tcp(address: SocketAddr) -> io::Result<(SocketAddr, Socket)> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    // The last run's connections may still be in TIME-WAIT.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let listener = socket.listen(BACKLOG)?;
    Ok((listener.local_addr()?, Socket::Tcp(listener)))
}

fn bind_udp(address: SocketAddr) -> io::Result<(SocketAddr, Socket)> {
    let socket = std::net::UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    Ok((
        socket.local_addr()?,
        Socket::Udp(UdpSocket::from_std(socket)?),
    ))
}
