//! Reads the guest's frames, and writes those for it that need no TCP.

use std::net::SocketAddrV4;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame,
    EthernetProtocol, EthernetRepr, IPV4_HEADER_LEN, Icmpv4DstUnreachable, Icmpv4Packet,
    Icmpv4Repr, IpProtocol, Ipv4Packet, Ipv4Repr, TcpPacket, UDP_HEADER_LEN, UdpPacket, UdpRepr,
};

use crate::addresses::{GUEST_MAC, HOST, HOST_MAC, MTU, NAME_SERVERS};

/// An Ethernet frame for the guest.
pub type Frame = Vec<u8>;

pub const MAX_DATAGRAM_BYTES: usize = MTU as usize - IPV4_HEADER_LEN - UDP_HEADER_LEN;

/// The two ends of a flow, as the guest sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ends {
    pub guest: SocketAddrV4,
    pub remote: SocketAddrV4,
}

/// Tells flows apart: the guest's port, and its peer. The guest may have several addresses.
pub type Key = (u16, SocketAddrV4);

impl Ends {
    pub fn key(self) -> Key {
        (self.guest.port(), self.remote)
    }
}

/// A frame from the guest.
pub enum FromGuest<'a> {
    Arp(ArpRepr),
    Tcp {
        ends: Ends,
        /// It asks for a connection.
        opens: bool,
    },
    Udp {
        ends: Ends,
        payload: &'a [u8],
    },
    IcmpForHost,
}

impl<'a> FromGuest<'a> {
    /// `None` for a frame that is damaged, or of no use here. Checksums are not looked at: the
    /// guest may leave them unfinished, and nothing on the way can change a byte.
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let frame = EthernetFrame::new_checked(frame).ok()?;
        let packet = frame.payload();
        match frame.ethertype() {
            EthernetProtocol::Arp => {
                let request = ArpPacket::new_checked(packet).ok()?;
                ArpRepr::parse(&request).ok().map(Self::Arp)
            }
            EthernetProtocol::Ipv4 => Self::parse_ip(packet),
            _ => None,
        }
    }

    fn parse_ip(packet: &'a [u8]) -> Option<Self> {
        let ip = Ipv4Packet::new_checked(packet).ok()?;
        // This also refuses fragments.
        let header = Ipv4Repr::parse(&ip, &ChecksumCapabilities::ignored()).ok()?;
        let ends = |from, to| Ends {
            guest: SocketAddrV4::new(header.src_addr, from),
            remote: SocketAddrV4::new(header.dst_addr, to),
        };
        match header.next_header {
            IpProtocol::Tcp => {
                let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
                Some(Self::Tcp {
                    ends: ends(tcp.src_port(), tcp.dst_port()),
                    opens: tcp.syn() && !tcp.ack() && !tcp.rst(),
                })
            }
            IpProtocol::Udp => {
                let udp = UdpPacket::new_checked(ip.payload()).ok()?;
                Some(Self::Udp {
                    ends: ends(udp.src_port(), udp.dst_port()),
                    payload: udp.payload(),
                })
            }
            IpProtocol::Icmp if header.dst_addr == HOST => Some(Self::IcmpForHost),
            _ => None,
        }
    }
}

/// A frame with room for `length` bytes, which `fill` writes.
pub fn ethernet<T>(
    ethertype: EthernetProtocol,
    length: usize,
    fill: impl FnOnce(&mut [u8]) -> T,
) -> (Frame, T) {
    let mut frame = EthernetFrame::new_unchecked(vec![0; ETHERNET_HEADER_LEN + length]);
    let header = EthernetRepr {
        src_addr: EthernetAddress(HOST_MAC),
        dst_addr: EthernetAddress(GUEST_MAC),
        ethertype,
    };
    header.emit(&mut frame);
    let filled = fill(frame.payload_mut());
    (frame.into_inner(), filled)
}

fn ip_header(from: SocketAddrV4, to: SocketAddrV4, kind: IpProtocol, length: usize) -> Ipv4Repr {
    Ipv4Repr {
        src_addr: *from.ip(),
        dst_addr: *to.ip(),
        next_header: kind,
        payload_len: length,
        hop_limit: 64,
    }
}

fn ip(header: Ipv4Repr, fill: impl FnOnce(&mut [u8])) -> Frame {
    let length = IPV4_HEADER_LEN + header.payload_len;
    let (frame, ()) = ethernet(EthernetProtocol::Ipv4, length, |packet| {
        let mut packet = Ipv4Packet::new_unchecked(packet);
        header.emit(&mut packet, &ChecksumCapabilities::default());
        fill(packet.payload_mut());
    });
    frame
}

/// `None` if the payload is too long for IPv4.
pub fn datagram(Ends { guest, remote }: Ends, payload: &[u8]) -> Option<Frame> {
    let ports = UdpRepr {
        src_port: remote.port(),
        dst_port: guest.port(),
    };
    let header = ip_header(
        remote,
        guest,
        IpProtocol::Udp,
        UDP_HEADER_LEN + payload.len(),
    );
    (payload.len() <= MAX_DATAGRAM_BYTES).then(|| {
        ip(header, |bytes| {
            ports.emit(
                &mut UdpPacket::new_unchecked(bytes),
                &header.src_addr.into(),
                &header.dst_addr.into(),
                payload.len(),
                |room| room.copy_from_slice(payload),
                &ChecksumCapabilities::default(),
            );
        })
    })
}

/// Says that no datagram can reach that port.
pub fn port_unreachable(ends: Ends) -> Frame {
    let ports = [ends.guest.port(), ends.remote.port(), 8, 0].map(u16::to_be_bytes);
    let reason = Icmpv4DstUnreachable::PortUnreachable;
    unreachable(ends, IpProtocol::Udp, ports.as_flattened(), reason)
}

/// Says that the connection which `request` asks for finds no way.
pub fn host_unreachable(ends: Ends, request: &[u8]) -> Option<Frame> {
    let packet = request.get(ETHERNET_HEADER_LEN..)?;
    // The guest checks the ports and the sequence number.
    let start = Ipv4Packet::new_checked(packet).ok()?.payload().get(..8)?;
    let reason = Icmpv4DstUnreachable::HostUnreachable;
    Some(unreachable(ends, IpProtocol::Tcp, start, reason))
}

fn unreachable(ends: Ends, kind: IpProtocol, data: &[u8], reason: Icmpv4DstUnreachable) -> Frame {
    let message = Icmpv4Repr::DstUnreachable {
        reason,
        header: ip_header(ends.guest, ends.remote, kind, data.len()),
        data,
    };
    let host = SocketAddrV4::new(HOST, 0);
    let header = ip_header(host, ends.guest, IpProtocol::Icmp, message.buffer_len());
    ip(header, |bytes| {
        let checksums = ChecksumCapabilities::default();
        message.emit(&mut Icmpv4Packet::new_unchecked(bytes), &checksums);
    })
}

/// The answer, if `request` asks for one of the host's addresses.
pub fn arp_reply(request: ArpRepr) -> Option<Frame> {
    let ArpRepr::EthernetIpv4 {
        operation: ArpOperation::Request,
        source_hardware_addr,
        source_protocol_addr,
        target_protocol_addr: wanted,
        ..
    } = request
    else {
        return None;
    };
    let reply = ArpRepr::EthernetIpv4 {
        operation: ArpOperation::Reply,
        source_hardware_addr: EthernetAddress(HOST_MAC),
        source_protocol_addr: wanted,
        target_hardware_addr: source_hardware_addr,
        target_protocol_addr: source_protocol_addr,
    };
    let emit = |bytes: &mut [u8]| reply.emit(&mut ArpPacket::new_unchecked(bytes));
    (wanted == HOST || NAME_SERVERS.contains(&wanted))
        .then(|| ethernet(EthernetProtocol::Arp, reply.buffer_len(), emit).0)
}
