//! A guest's network, in user mode: its Ethernet frames become this process's sockets.
//!
//! One thread runs a *router*, which gives each frame to its *flow*: a TCP connection, or the
//! datagrams between two ports. TCP is smoltcp's, with one small stack for each connection, so a
//! frame costs the same however many there are. The guest is not trusted.

#![forbid(unsafe_code)]

mod addresses;
mod dhcp;
mod frames;
mod listeners;
mod network;
mod notice;
mod outbox;
mod parcel;
mod publication;
mod router;
mod stack;
mod tcp;
mod udp;

pub use addresses::{GUEST, GUEST_MAC, HOST, MTU, NAME_SERVERS, NETMASK, Reach};
pub use listeners::BindError;
pub use network::{Network, Options};
pub use notice::Notice;
pub use publication::{Protocol, Publication};
pub use tcp::{Endpoint, Window};
