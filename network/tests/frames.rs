//! The network, with frames in place of a guest. TCP's real peer is in the guest tests.

use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, UdpSocket};
use std::time::Duration;

use network::{Endpoint, HOST, Network, Options, Reach, Window};
use network_harness::{TRANSPORT, abuse_network, datagram, segment, sound_frames, syn};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use smoltcp::socket::tcp::State;
use smoltcp::wire::{TcpControl, TcpPacket, TcpRepr};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));
const TCP_FLAGS: usize = TRANSPORT + 13;
const RESET: u8 = 0x04;
const PORT_UNREACHABLE: [u8; 2] = [3, 3];

fn started(reach: Option<Reach>) -> Network {
    let options = Options {
        reach,
        ..Options::default()
    };
    let network = Network::new(options).unwrap();
    network.bell().set_read_timeout(PATIENCE).unwrap();
    network.start();
    network
}

fn next_frame(network: &Network) -> Vec<u8> {
    network.bell().read_exact(&mut [0]).unwrap();
    let mut frames = Vec::new();
    assert!(!network.take_frames(usize::MAX, |frame| frames.push(frame.to_vec())));
    assert_eq!(frames.len(), 1);
    frames.remove(0)
}

fn answer(network: &Network, frame: &[u8]) -> Vec<u8> {
    network.give_frames([frame].into_iter());
    next_frame(network)
}

#[test]
fn each_frame_that_the_fuzzer_starts_from_is_answered() {
    let network = started(None);
    for frame in sound_frames() {
        assert_eq!(answer(&network, &frame)[12..14], frame[12..14]);
    }
}

#[test]
fn a_guest_without_reach_opens_nothing_whatever_its_frames_say() {
    let network = started(None);
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    for address in [HOST, Ipv4Addr::LOCALHOST] {
        let request = segment(address, &syn(tcp.local_addr().unwrap().port()));
        assert_ne!(answer(&network, &request)[TCP_FLAGS] & RESET, 0);
        let port = SocketAddrV4::new(address, udp.local_addr().unwrap().port());
        let refusal = answer(&network, &datagram(1, port, b"secret"));
        assert_eq!(refusal[TRANSPORT..][..2], PORT_UNREACHABLE);
    }
    network.finish().unwrap();
    tcp.set_nonblocking(true).unwrap();
    udp.set_nonblocking(true).unwrap();
    assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(
        udp.recv(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
}

#[test]
fn a_flow_of_udp_keeps_its_port_while_it_is_used_and_the_idlest_makes_room() {
    let limit = nix::sys::resource::Resource::RLIMIT_NOFILE;
    let (_, most) = nix::sys::resource::getrlimit(limit).unwrap();
    nix::sys::resource::setrlimit(limit, most, most).unwrap();
    let network = started(Some(Reach::default()));
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    server.set_read_timeout(PATIENCE).unwrap();
    let to = SocketAddrV4::new(HOST, server.local_addr().unwrap().port());
    let source_of = |port| {
        network.give_frames([&datagram(port, to, b"?")[..]].into_iter());
        server.recv_from(&mut [0]).unwrap().1
    };
    let busy = source_of(1);
    for port in 2..3000 {
        source_of(port);
        assert_eq!(source_of(1), busy);
    }
    assert!(std::fs::read_dir("/proc/self/fd").unwrap().count() < 1100);
    server.send_to(b"answer", busy).unwrap();
    assert!(next_frame(&network).ends_with(b"answer"));
}

#[test]
fn what_a_guest_never_takes_does_not_pile_up() {
    let network = started(None);
    let [arp, ..] = sound_frames();
    for _ in 0..100 {
        network.give_frames(std::iter::repeat_n(&arp[..], 1000));
    }
    network.finish().unwrap();
    let mut bytes = 0;
    network.take_frames(usize::MAX, |frame| bytes += frame.len());
    assert!((1..1 << 20).contains(&bytes), "{bytes}");
}

#[test]
fn the_end_of_a_stream_is_not_taken_before_its_last_byte() {
    let mut endpoint = Endpoint::listening(SocketAddrV4::new(HOST, 80), Window::Narrow).unwrap();
    endpoint.receive(&segment(HOST, &syn(80)));
    let reply = endpoint.transmit().unwrap();
    let reply = TcpPacket::new_checked(&reply[TRANSPORT..]).unwrap();
    let mut send = |offset: usize, payload: &[u8], control| {
        let tcp = TcpRepr {
            control,
            seq_number: reply.ack_number() + offset,
            ack_number: Some(reply.seq_number() + 1),
            payload,
            ..syn(80)
        };
        endpoint.receive(&segment(HOST, &tcp));
        (endpoint.socket().recv_queue(), endpoint.socket().state())
    };
    send(0, &[0; 60_000], TcpControl::None);
    let one_too_many = send(60_000, &[0; 5536], TcpControl::Fin);
    assert_eq!(one_too_many, (65_535, State::Established));
    let just_enough = send(60_000, &[0; 5535], TcpControl::Fin);
    assert_eq!(just_enough, (65_535, State::CloseWait));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_guest_can_crash_its_network(script in prop::collection::vec(any::<u8>(), 0..800)) {
        abuse_network(&script);
    }
}
