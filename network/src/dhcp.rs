//! Tells a guest with an init of its own the one address that there is.

use std::net::{Ipv4Addr, SocketAddrV4};

use smoltcp::wire::{DHCP_CLIENT_PORT, DHCP_SERVER_PORT, DhcpMessageType, DhcpPacket, DhcpRepr};

use crate::addresses::{GUEST, HOST, NAME_SERVERS, NETMASK, Reach};
use crate::frames::{self, Ends, Frame};

const LEASE_SECONDS: u32 = 24 * 60 * 60;

pub fn is_request(Ends { guest, remote }: Ends) -> bool {
    (guest.port(), remote.port()) == (DHCP_CLIENT_PORT, DHCP_SERVER_PORT)
}

/// A guest that has no `reach` is told of no gateway and no name server.
pub fn reply(request: &[u8], reach: Option<&Reach>) -> Option<Frame> {
    let request = DhcpPacket::new_checked(request).ok()?;
    let request = DhcpRepr::parse(&request).ok()?;
    let wants_another = request.requested_ip.is_some_and(|wanted| wanted != GUEST);
    let message_type = match request.message_type {
        DhcpMessageType::Discover => DhcpMessageType::Offer,
        DhcpMessageType::Request if wants_another => DhcpMessageType::Nak,
        DhcpMessageType::Request => DhcpMessageType::Ack,
        _ => return None,
    };
    let name_servers = |reach: &Reach| {
        let count = reach.name_servers.len();
        NAME_SERVERS.into_iter().take(count).collect()
    };
    let reply = DhcpRepr {
        message_type,
        your_ip: GUEST,
        server_ip: HOST,
        server_identifier: Some(HOST),
        router: reach.map(|_| HOST),
        subnet_mask: Some(NETMASK),
        dns_servers: reach.map(name_servers),
        lease_duration: Some(LEASE_SECONDS),
        requested_ip: None,
        parameter_request_list: None,
        max_size: None,
        renew_duration: None,
        rebind_duration: None,
        ..request
    };
    let mut bytes = vec![0; reply.buffer_len()];
    reply
        .emit(&mut DhcpPacket::new_unchecked(&mut bytes))
        .ok()?;
    let ends = Ends {
        guest: SocketAddrV4::new(Ipv4Addr::BROADCAST, DHCP_CLIENT_PORT),
        remote: SocketAddrV4::new(HOST, DHCP_SERVER_PORT),
    };
    frames::datagram(ends, &bytes)
}
