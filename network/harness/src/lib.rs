//! A guest that sends its network what it likes. No frame of its leaves this process.

use std::net::{Ipv4Addr, SocketAddrV4};

use network::{Endpoint, GUEST, GUEST_MAC, HOST, Network, Options, Window};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    DhcpMessageType, DhcpPacket, DhcpRepr, ETHERNET_HEADER_LEN, EthernetAddress, IPV4_HEADER_LEN,
    IpProtocol, Ipv4Packet, Ipv4Repr, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber,
};

const GUEST_END: SocketAddrV4 = SocketAddrV4::new(GUEST, 40_000);
const HOST_END: SocketAddrV4 = SocketAddrV4::new(HOST, 80);
/// Where TCP, UDP or ICMP starts in a frame.
pub const TRANSPORT: usize = ETHERNET_HEADER_LEN + IPV4_HEADER_LEN;

fn ethernet(ethertype: u16, payload: &[u8]) -> Vec<u8> {
    [
        &[0xff; 6],
        &GUEST_MAC,
        &ethertype.to_be_bytes()[..],
        payload,
    ]
    .concat()
}

pub fn ip(to: Ipv4Addr, next_header: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let header = Ipv4Repr {
        src_addr: GUEST,
        dst_addr: to,
        next_header,
        payload_len: payload.len(),
        hop_limit: 64,
    };
    let mut packet = Ipv4Packet::new_unchecked([&[0; IPV4_HEADER_LEN], payload].concat());
    header.emit(&mut packet, &ChecksumCapabilities::default());
    ethernet(0x800, packet.as_ref())
}

pub fn datagram(from_port: u16, to: SocketAddrV4, payload: &[u8]) -> Vec<u8> {
    let length = u16::try_from(payload.len() + 8).unwrap();
    let header = [from_port, to.port(), length, 0].map(u16::to_be_bytes);
    let udp = [header.as_flattened(), payload].concat();
    ip(*to.ip(), IpProtocol::Udp, &udp)
}

pub fn syn(to_port: u16) -> TcpRepr<'static> {
    TcpRepr {
        src_port: GUEST_END.port(),
        dst_port: to_port,
        control: TcpControl::Syn,
        seq_number: TcpSeqNumber(i32::MAX - 1000),
        ack_number: None,
        window_len: u16::MAX,
        window_scale: Some(7),
        max_seg_size: Some(1460),
        sack_permitted: true,
        sack_ranges: [None; 3],
        timestamp: None,
        payload: &[],
    }
}

pub fn segment(to: Ipv4Addr, tcp: &TcpRepr) -> Vec<u8> {
    let mut bytes = vec![0; tcp.buffer_len()];
    let mut packet = TcpPacket::new_unchecked(&mut bytes);
    let checksums = ChecksumCapabilities::ignored();
    tcp.emit(&mut packet, &GUEST.into(), &to.into(), &checksums);
    ip(to, IpProtocol::Tcp, &bytes)
}

fn dhcp_discovery() -> Vec<u8> {
    let none = Ipv4Addr::UNSPECIFIED;
    let discovery = DhcpRepr {
        message_type: DhcpMessageType::Discover,
        transaction_id: 1,
        secs: 0,
        client_hardware_address: EthernetAddress(GUEST_MAC),
        client_ip: none,
        your_ip: none,
        server_ip: none,
        router: None,
        subnet_mask: None,
        relay_agent_ip: none,
        broadcast: true,
        requested_ip: Some(GUEST),
        client_identifier: Some(EthernetAddress(GUEST_MAC)),
        server_identifier: None,
        parameter_request_list: Some(&[1, 3, 6]),
        dns_servers: None,
        max_size: None,
        lease_duration: None,
        renew_duration: None,
        rebind_duration: None,
        additional_options: &[],
    };
    let mut bytes = vec![0; discovery.buffer_len()];
    discovery
        .emit(&mut DhcpPacket::new_unchecked(&mut bytes))
        .unwrap();
    datagram(68, SocketAddrV4::new(Ipv4Addr::BROADCAST, 67), &bytes)
}

/// One of each kind that gets an answer.
pub fn sound_frames() -> [Vec<u8>; 5] {
    let (guest, host) = (GUEST.octets(), HOST.octets());
    let arp = [
        &[0, 1, 8, 0, 6, 4, 0, 1][..],
        &GUEST_MAC,
        &guest,
        &[0; 6],
        &host,
    ];
    [
        ethernet(0x806, &arp.concat()),
        ip(HOST, IpProtocol::Icmp, &[8, 0, 0xf7, 0xff, 0, 0, 0, 0]),
        segment(HOST, &syn(HOST_END.port())),
        datagram(GUEST_END.port(), HOST_END, b"payload"),
        dhcp_discovery(),
    ]
}

/// Damages sound frames as `script` says, for a guest that may open nothing.
fn abuse_router(script: &[u8]) {
    let network = Network::new(Options::default()).unwrap();
    network.start();
    let mut frames = sound_frames();
    for step in script.chunks_exact(4) {
        let frame = &mut frames[usize::from(step[0]) % 5];
        let place = usize::from(u16::from_le_bytes([step[1], step[2] % 2])) % frame.len();
        frame[place] = step[3];
        network.give_frames([&frame[..], &frame[..place]].into_iter());
    }
    network.finish().unwrap();
}

/// Sends a connection segments that are near to right, and uses it from the other side meanwhile.
fn abuse_connection(mut endpoint: Endpoint, script: &[u8]) {
    static BYTES: [u8; 65_000] = [0; 65_000];
    let mut next = syn(HOST_END.port());
    let learn = |next: &mut TcpRepr, frame: Vec<u8>| {
        let answer = TcpPacket::new_checked(&frame[TRANSPORT..]).unwrap();
        next.ack_number = Some(answer.seq_number() + answer.segment_len());
        if answer.ack() {
            (next.seq_number, next.control) = (answer.ack_number(), TcpControl::None);
        }
    };
    for _ in 0..2 {
        (endpoint.transmit().into_iter()).for_each(|it| learn(&mut next, it));
        endpoint.receive(&segment(HOST, &next));
    }
    assert!(endpoint.socket().may_send());
    for step in script.chunks_exact(8) {
        // Small numbers are as likely as large ones.
        let number = |at: usize| i32::from(step[at].cast_signed()) << (step[at + 1] % 25);
        let length = (number(2).unsigned_abs() as usize).min(BYTES.len());
        let mut sent = TcpRepr {
            window_len: u16::from_le_bytes([step[6], step[7]]),
            ..next
        };
        match step[0] % 16 {
            0..=2 => sent.payload = &BYTES[..length],
            3..=5 => {
                sent.seq_number.0 = sent.seq_number.0.wrapping_add(number(4));
                sent.payload = &BYTES[..length];
            }
            6..=8 => {
                sent.ack_number =
                    (sent.ack_number).map(|it| TcpSeqNumber(it.0.wrapping_add(number(4))))
            }
            9..=11 => drop(endpoint.socket().send_slice(&BYTES[..length])),
            12..=14 => drop(
                endpoint
                    .socket()
                    .recv(|bytes| (bytes.len().min(length), ())),
            ),
            _ if endpoint.socket().may_send() => endpoint.socket().close(),
            _ => {}
        }
        sent.control = match step[1] {
            250..=252 => TcpControl::Fin,
            253..=254 => TcpControl::Syn,
            255 => TcpControl::Rst,
            _ => sent.control,
        };
        let answer = endpoint.receive(&segment(HOST, &sent));
        answer.into_iter().for_each(|it| learn(&mut next, it));
        // Several segments may come before the next turn to send.
        for _ in 0..if step[0] < 192 { 10_000 } else { 0 } {
            match endpoint.transmit() {
                Some(frame) => learn(&mut next, frame),
                None => break,
            }
        }
        endpoint.next_timer();
    }
}

/// Runs one hostile script, at which nothing may panic or hang.
pub fn abuse_network(script: &[u8]) {
    abuse_router(script);
    for window in [Window::Narrow, Window::Wide] {
        let listening = Endpoint::listening(HOST_END, window);
        let connecting = Endpoint::connecting(HOST_END, GUEST_END, window);
        abuse_connection(listening.unwrap(), script);
        abuse_connection(connecting.unwrap(), script);
    }
}
