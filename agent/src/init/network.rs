//! Sets the guest's interfaces up, and lets its connections end well.

use std::fs;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use agent::protocol::Network;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

/// How long the last bytes may stand still.
const DRAIN_PATIENCE: Duration = Duration::from_secs(10);
/// Each look walks the kernel's whole table of connections.
const DRAIN_LOOK: Duration = Duration::from_millis(25);
const INTERFACE: &str = "eth0";
/// FIN-WAIT-1, LAST-ACK and CLOSING, as `/proc/net/tcp` numbers them.
const CLOSING_STATES: [&str; 3] = ["04", "09", "0B"];

pub fn raise_loopback() -> nix::Result<()> {
    set_flags("lo", libc::IFF_UP)
}

pub fn configure(network: &Network) -> Result<()> {
    // A published port then reaches a server that listens on 127.0.0.1 alone.
    let loopback = format!("/proc/sys/net/ipv4/conf/{INTERFACE}/route_localnet");
    fs::write(&loopback, "1").context("the guest has no network device")?;
    // Nothing would answer, and the kernel may have no IPv6.
    fs::write(
        format!("/proc/sys/net/ipv6/conf/{INTERFACE}/disable_ipv6"),
        "1",
    )
    .ok();
    // A driver that refuses is only slower.
    spare_transmit_interrupts().ok();
    set_address(libc::SIOCSIFADDR, network.address)
        .and_then(|()| set_address(libc::SIOCSIFNETMASK, network.netmask))
        // There is one neighbour, and asking for it would only show in the profile.
        .and_then(|()| set_flags(INTERFACE, libc::IFF_UP | libc::IFF_NOARP))
        .context("cannot bring the guest's network up")?;
    let Some(outside) = &network.outside else {
        return Ok(());
    };
    add_default_route(outside.gateway).context("cannot give the guest a route")?;
    let hosts = fs::read("/etc/hosts").unwrap_or_else(|_| b"127.0.0.1 localhost".into());
    let line = format!("\n{} {}\n", outside.gateway, outside.host_name);
    replace(
        "/etc/hosts",
        &[hosts.trim_ascii_end(), line.as_bytes()].concat(),
    )?;
    replace("/etc/resolv.conf", outside.resolver.as_bytes())
}

/// In the guest's own root, before any `--rw` folder is mounted. The old file may be a link.
fn replace(path: &str, contents: &[u8]) -> Result<()> {
    fs::remove_file(path).ok();
    (fs::create_dir_all("/etc").and_then(|()| fs::write(path, contents)))
        .with_context(|| format!("cannot write {path} in the guest"))
}

/// A program may write, close and exit long before its bytes have left.
pub fn let_connections_drain() {
    let (mut left, mut last_progress) = (unsent_bytes(), Instant::now());
    while left > 0 && last_progress.elapsed() < DRAIN_PATIENCE {
        std::thread::sleep(DRAIN_LOOK);
        let before = std::mem::replace(&mut left, unsent_bytes());
        if left < before {
            last_progress = Instant::now();
        }
    }
}

/// What closed connections have yet to get across, in bytes and ends of file.
fn unsent_bytes() -> u64 {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    let unsent = |row: &str| {
        let mut columns = row.split_whitespace().skip(3);
        columns.next().filter(|it| CLOSING_STATES.contains(it))?;
        u64::from_str_radix(columns.next()?.split_once(':')?.0, 16).ok()
    };
    (tables
        .iter()
        .flatten()
        .flat_map(|it| it.lines())
        .filter_map(unsent))
    .sum()
}

fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    // After the port.
    sa_data[2..6].copy_from_slice(&address.octets().map(u8::cast_signed));
    libc::sockaddr {
        sa_family: AddressFamily::Inet as libc::sa_family_t,
        sa_data,
    }
}

fn set_flags(interface: &str, flags: libc::c_int) -> nix::Result<()> {
    let ifru_flags = flags.try_into().map_err(|_| Errno::EINVAL)?;
    let value = libc::__c_anonymous_ifr_ifru { ifru_flags };
    set(interface, libc::SIOCSIFFLAGS, value)
}

/// As `ethtool -C eth0 tx-frames 0`. An interrupt for each packet sent would double their number,
/// which a real card avoids by waiting for several.
fn spare_transmit_interrupts() -> nix::Result<()> {
    const SET_COALESCING: u32 = 0xf;
    // `struct ethtool_coalesce`. The driver insists on the third word, `rx-frames 1`.
    let mut settings = [0; 23];
    (settings[0], settings[2]) = (SET_COALESCING, 1);
    let ifru_data = settings.as_mut_ptr().cast();
    let value = libc::__c_anonymous_ifr_ifru { ifru_data };
    set(INTERFACE, libc::SIOCETHTOOL, value)
}

fn set_address(request: libc::Ioctl, address: Ipv4Addr) -> nix::Result<()> {
    let ifru_addr = socket_address(address);
    let value = libc::__c_anonymous_ifr_ifru { ifru_addr };
    set(INTERFACE, request, value)
}

fn set(
    name: &str,
    request: libc::Ioctl,
    ifr_ifru: libc::__c_anonymous_ifr_ifru,
) -> nix::Result<()> {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    (ifr_name.iter_mut().zip(name.bytes())).for_each(|(into, byte)| *into = byte.cast_signed());
    // SAFETY: each of this file's requests for an interface reads one `ifreq`, and what that points to.
    unsafe { ask(request, &libc::ifreq { ifr_name, ifr_ifru }) }
}

fn add_default_route(gateway: Ipv4Addr) -> nix::Result<()> {
    let anywhere = socket_address(Ipv4Addr::UNSPECIFIED);
    // SAFETY: it holds numbers and a pointer, which may be null.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    (route.rt_dst, route.rt_genmask) = (anywhere, anywhere);
    route.rt_gateway = socket_address(gateway);
    route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
    // SAFETY: this request reads one `rtentry`.
    unsafe { ask(libc::SIOCADDRT, &route) }
}

/// # Safety
/// `request` must only read one `T`.
unsafe fn ask<T>(request: libc::Ioctl, argument: &T) -> nix::Result<()> {
    let flags = SockFlag::SOCK_CLOEXEC;
    let socket = socket(AddressFamily::Inet, SockType::Datagram, flags, None)?;
    // SAFETY: the caller vouches for it.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw const *argument) })
        .map(drop)
}
