//! The addresses that the guest sees, and what each stands for.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

/// These are those of QEMU's user network, for which many images are set up.
pub const GUEST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
/// The gateway. It stands for the host's 127.0.0.1, and clients of a published port come from it.
pub const HOST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
pub const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 255, 0);
/// Each stands for one of [`Reach::name_servers`].
pub const NAME_SERVERS: [Ipv4Addr; 3] = [
    Ipv4Addr::new(10, 0, 2, 3),
    Ipv4Addr::new(10, 0, 2, 4),
    Ipv4Addr::new(10, 0, 2, 5),
];
pub const GUEST_MAC: [u8; 6] = [0x02, 0, 10, 0, 2, 15];
pub(crate) const HOST_MAC: [u8; 6] = [0x02, 0, 10, 0, 2, 2];
/// The largest IPv4 packet, so that nothing is ever sent in fragments.
pub const MTU: u16 = u16::MAX;

const DNS_PORT: u16 = 53;

/// What a guest may open connections to.
#[derive(Clone, Debug, Default)]
pub struct Reach {
    pub name_servers: Vec<SocketAddr>,
}

impl Reach {
    /// The real address for one that the guest has named, unless it may not go there.
    pub(crate) fn destination(&self, named: SocketAddrV4) -> Option<SocketAddr> {
        let (address, port) = (*named.ip(), named.port());
        if let Some(index) = NAME_SERVERS.iter().position(|it| *it == address) {
            return (self.name_servers.get(index).copied()).filter(|_| port == DNS_PORT);
        }
        if address == HOST {
            return Some((Ipv4Addr::LOCALHOST, port).into());
        }
        // A cloud hands out its keys at a link-local address.
        let is_barred = address & NETMASK == GUEST & NETMASK
            || address.is_link_local()
            || address.is_loopback()
            || !is_one_machine(address);
        (!is_barred).then_some(named.into())
    }
}

pub(crate) fn is_one_machine(address: Ipv4Addr) -> bool {
    let is_broadcast = address.is_broadcast() || address == GUEST | !NETMASK;
    !is_broadcast && !address.is_multicast() && address.octets()[0] != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_host_its_name_servers_and_other_machines_have_a_destination() {
        let reach = Reach {
            name_servers: vec!["[::1]:53".parse().unwrap()],
        };
        let of = |text: &str| Some(reach.destination(text.parse().unwrap())?.to_string());
        assert_eq!(of("10.0.2.2:80").unwrap(), "127.0.0.1:80");
        assert_eq!(of("10.0.2.3:53").unwrap(), "[::1]:53");
        assert_eq!(of("192.0.2.1:443").unwrap(), "192.0.2.1:443");
        for barred in [
            "10.0.2.3:80",
            "10.0.2.4:53",
            "10.0.2.15:80",
            "10.0.2.255:80",
            "127.0.0.2:80",
            "0.0.0.0:80",
            "169.254.0.1:80",
            "224.0.0.251:5353",
            "255.255.255.255:80",
        ] {
            assert_eq!(of(barred), None, "{barred}");
        }
    }
}
