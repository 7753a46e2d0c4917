//! A port of the guest that the host listens for.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// Written as `[ADDRESS:]HOST_PORT:GUEST_PORT[/udp]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publication {
    /// With port 0, any that is free.
    pub host: SocketAddr,
    pub guest_port: u16,
    pub protocol: Protocol,
}

impl FromStr for Publication {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let (ports, protocol) = match text.split_once('/').unwrap_or((&text, "tcp")) {
            (ports, "tcp") => (ports, Protocol::Tcp),
            (ports, "udp") => (ports, Protocol::Udp),
            _ => return Err("only /tcp or /udp can follow the ports".into()),
        };
        let (host, guest_port) =
            (ports.rsplit_once(':')).ok_or("write HOST_PORT:GUEST_PORT, as in 8080:80")?;
        let (address, host_port) = host.rsplit_once(':').unwrap_or(("localhost", host));
        let port = |text: &str, lowest: u16| {
            let port = text.parse().ok().filter(|&port| port >= lowest);
            port.ok_or(format!(
                "{text:?} is no port; write a number from 1 to 65535"
            ))
        };
        let address = match address.trim_matches(['[', ']']) {
            "localhost" => IpAddr::V4(Ipv4Addr::LOCALHOST),
            numbers => numbers.parse().map_err(|_| {
                format!("{address:?} is no address; write one such as 127.0.0.1, 0.0.0.0 or [::1]")
            })?,
        };
        Ok(Self {
            host: (address, port(host_port, 0)?).into(),
            guest_port: port(guest_port, 1)?,
            protocol,
        })
    }
}

impl fmt::Display for Publication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.protocol {
            Protocol::Tcp => "",
            Protocol::Udp => "/udp",
        };
        write!(f, "{}:{}{suffix}", self.host, self.guest_port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_and_the_protocol_have_defaults_and_a_mistake_is_named() {
        let read = |text: &str| text.parse::<Publication>().map(|it| it.to_string());
        for (typed, meant) in [
            ("8080:80", "127.0.0.1:8080:80"),
            (" LocalHost:0:80/TCP ", "127.0.0.1:0:80"),
            ("0.0.0.0:53:5353/UDP", "0.0.0.0:53:5353/udp"),
            ("[::1]:1:65535", "[::1]:1:65535"),
        ] {
            assert_eq!(read(typed).unwrap(), meant);
        }
        for (typed, cause) in [
            ("80", "as in 8080:80"),
            ("80:0", "\"0\" is no port"),
            ("65536:80", "\"65536\" is no port"),
            ("127.0.0.1:80", "\"127.0.0.1\" is no port"),
            ("example:1:2", "\"example\" is no address"),
            ("1:2/sctp", "only /tcp or /udp"),
        ] {
            assert!(read(typed).unwrap_err().contains(cause), "{typed}");
        }
    }
}
