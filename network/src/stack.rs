//! One smoltcp interface, which is fed and emptied a packet at a time.

use std::sync::LazyLock;
use std::time::Duration;

use smoltcp::iface::{Config, Context, Interface, SocketSet};
use smoltcp::phy::{Checksum, Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::time::Instant;
use smoltcp::wire::{ETHERNET_HEADER_LEN, EthernetProtocol, HardwareAddress};

use crate::frames::{self, Frame};

static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);

pub fn now() -> Instant {
    Instant::ZERO + START.elapsed().into()
}

/// It takes every address for its own. With no socket it resets connections, and answers pings.
pub struct Stack {
    interface: Interface,
    pub sockets: SocketSet<'static>,
}

impl Stack {
    pub fn new(mtu: u16) -> Self {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = fastrand::u64(..);
        let mut interface = Interface::new(
            config,
            &mut Slot {
                mtu,
                ..Slot::default()
            },
            now(),
        );
        interface.set_any_ip(true);
        Self {
            interface,
            sockets: SocketSet::new(Vec::new()),
        }
    }

    pub fn parts(&mut self) -> (&mut Context, &mut SocketSet<'static>) {
        (self.interface.context(), &mut self.sockets)
    }

    /// Takes a frame with an IP packet, and returns any answer that is due at once.
    pub fn receive(&mut self, frame: &[u8]) -> Option<Frame> {
        let mut slot = Slot {
            incoming: frame.get(ETHERNET_HEADER_LEN..),
            ..Slot::default()
        };
        (self.interface).poll_ingress_single(now(), &mut slot, &mut self.sockets);
        slot.outgoing
    }

    pub fn transmit(&mut self) -> Option<Frame> {
        let mut slot = Slot::default();
        (self.interface).poll_egress(now(), &mut slot, &mut self.sockets);
        slot.outgoing
    }

    /// Until [`Self::transmit`] has something, if nothing else happens.
    pub fn next_timer(&mut self) -> Option<Duration> {
        (self.interface.poll_delay(now(), &self.sockets)).map(Into::into)
    }
}

/// A device with room for one packet each way.
#[derive(Default)]
struct Slot<'a> {
    /// smoltcp reads it only when an interface is made.
    mtu: u16,
    incoming: Option<&'a [u8]>,
    outgoing: Option<Frame>,
}

struct Incoming<'a>(&'a [u8]);
struct Outgoing<'a>(&'a mut Option<Frame>);

impl Device for Slot<'_> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outgoing<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Incoming<'_>, Outgoing<'_>)> {
        let packet = self.incoming.take()?;
        Some((Incoming(packet), Outgoing(&mut self.outgoing)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Outgoing<'_>> {
        (self.outgoing.is_none()).then_some(Outgoing(&mut self.outgoing))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = self.mtu.into();
        capabilities.checksum.ipv4 = Checksum::Tx;
        capabilities.checksum.tcp = Checksum::Tx;
        capabilities
    }
}

impl RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl TxToken for Outgoing<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        let (frame, filled) = frames::ethernet(EthernetProtocol::Ipv4, length, fill);
        *self.0 = Some(frame);
        filled
    }
}
