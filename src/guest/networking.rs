//! The guest's network: what it may reach, what its agent is told, and its frames.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use agent::protocol::Outside;
use anyhow::{Context, Result};
use network::{GUEST, GUEST_MAC, HOST, MTU, NAME_SERVERS, NETMASK, Network, Options, Reach};
use nix::net::if_::if_nametoindex;
use protocol::NetworkCard;
use protocol::calls::{ExchangeFrames, FramesForGuest};
use resolv_conf::{Config as Resolver, ScopedIp};

use crate::config::RunConfig;

/// What the guest calls the host's loopback.
const HOST_NAME: &str = "host.vmprof.internal";
const DNS_PORT: u16 = 53;
/// The engine holds one batch until the guest has taken all of it.
const BATCH_BYTES: usize = 256 << 10;

pub struct Networking {
    pub network: Network,
    pub for_agent: agent::protocol::Network,
    /// Lines for the user.
    pub notices: Vec<String>,
}

impl Networking {
    pub const CARD: NetworkCard = NetworkCard {
        address: GUEST_MAC,
        mtu: MTU,
    };

    /// Binds the published ports.
    pub fn new(config: &RunConfig) -> Result<Self> {
        // Without that file, programs ask a name server on this machine.
        let resolver = || std::fs::read("/etc/resolv.conf").unwrap_or_default();
        let (reach, outside) = config.net.then(|| way_out(&resolver())).unzip();
        let network = Network::new(Options {
            published: config.publish.clone(),
            reach,
            reaches_loopback: !config.no_agent,
        })?;
        let chosen = (config.publish.iter().zip(network.published()))
            .filter(|(asked, _)| asked.host.port() == 0);
        Ok(Self {
            notices: chosen.map(|(_, got)| format!("publishing {got}")).collect(),
            network,
            for_agent: agent::protocol::Network {
                address: GUEST,
                netmask: NETMASK,
                outside,
            },
        })
    }

    pub fn exchange(&self, call: ExchangeFrames) -> Result<FramesForGuest<'static>> {
        let mut rest = call.bytes;
        let frames = call.lengths.iter().map(|&length| rest.split_off(..length));
        let frames: Option<Vec<_>> = frames.collect();
        (self.network).give_frames(
            frames
                .context("the engine's frames are cut short")?
                .into_iter(),
        );

        let (mut lengths, mut bytes) = (Vec::new(), Vec::new());
        let limit = if call.has_room { BATCH_BYTES } else { 0 };
        let has_more = self.network.take_frames(limit, |frame| {
            lengths.push(frame.len());
            bytes.extend_from_slice(frame);
        });
        Ok(FramesForGuest {
            lengths,
            bytes: bytes.into(),
            has_more,
        })
    }
}

/// The guest asks the host's name servers, in the same way, at addresses that stand for them.
fn way_out(resolv_conf: &[u8]) -> (Reach, Outside) {
    let (mut resolver, _lines_that_glibc_skips_too) = Resolver::parse_with_errors(resolv_conf);
    let servers = resolver.get_nameservers_or_local().into_iter();
    let (name_servers, stand_ins) = (servers.zip(NAME_SERVERS))
        .map(|(real, stand_in)| (name_server(real), ScopedIp::V4(stand_in)))
        .unzip();
    resolver.nameservers = stand_ins;
    let outside = Outside {
        gateway: HOST,
        host_name: HOST_NAME.into(),
        resolver: resolver.to_string(),
    };
    (Reach { name_servers }, outside)
}

fn name_server(address: ScopedIp) -> SocketAddr {
    match address {
        ScopedIp::V6(address, Some(interface)) => {
            let scope = (interface.parse().ok()).or_else(|| if_nametoindex(&*interface).ok());
            SocketAddrV6::new(address, DNS_PORT, 0, scope.unwrap_or(0)).into()
        }
        _ => (IpAddr::from(address), DNS_PORT).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_guest_keeps_the_hosts_search_list_and_gets_a_stand_in_for_each_server() {
        let hosts = "# made by hand\r\nnameserver 127.0.0.53\r\nnonsense\r\n\r\nnameserver fe80::1%lo\r\nsearch a.test";
        let (reach, outside) = way_out(hosts.as_bytes());
        let real: Vec<_> = reach.name_servers.iter().map(ToString::to_string).collect();
        assert_eq!(real, ["127.0.0.53:53", "[fe80::1%1]:53"]);
        assert_eq!(
            outside.resolver,
            "nameserver 10.0.2.3\nnameserver 10.0.2.4\nsearch a.test\n"
        );
        assert_eq!(way_out(b"").0.name_servers[0].to_string(), "127.0.0.1:53");
    }
}
