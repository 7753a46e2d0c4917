//! `--publish` and `--net`, between a guest's own TCP and the host's. Nothing leaves loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt::Linger};

use crate::support::peer::{
    Background, PATIENCE, Peer, expect_stream, send_stream, with_only_loopback,
};
use crate::support::{Ran, Scratch, VMPROF, share};

const MIB: u64 = 1 << 20;

fn with_peer() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("peer.c", "peer", &[]);
    scratch
}

fn reset(stream: TcpStream) {
    let at_once = libc::linger {
        l_onoff: 1,
        l_linger: 0,
    };
    setsockopt(&stream, Linger, &at_once).unwrap();
}

#[track_caller]
fn assert_is_reset(mut stream: TcpStream) {
    let outcome = stream.read(&mut [0]).map_err(|error| error.kind());
    assert_eq!(outcome, Err(ErrorKind::ConnectionReset));
}

/// All that a connection can go through. The guest's run ends with it.
fn exercise(mut guest: Background, peer: &Peer) -> Ran {
    let before = guest.peak_bytes();
    // Each reader sleeps first, while its writer has far more than vmprof may hold.
    std::thread::scope(|scope| {
        let stream = peer.ask(&format!("source {}", 32 * MIB));
        scope.spawn(|| {
            std::thread::sleep(Duration::from_secs(2));
            expect_stream(stream, 32 * MIB);
        });
        peer.upload(32 * MIB, 1);
    });
    let growth = guest.peak_bytes() - before;
    assert!(growth < 8 * MIB, "{growth}");

    // The upload was half-closed by the host, and these are by the guest.
    let mut stream = peer.ask("listen");
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    send_stream(&mut stream, 1_000_000);
    stream.shutdown(Shutdown::Write).unwrap();
    guest.wait_for("\n1000000\n");
    let mut stream = peer.ask("listen");
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    reset(stream);
    guest.wait_for("\n-2\n");
    assert_is_reset(peer.ask("reset"));
    // Both sides write and neither reads, until the guest gives up.
    let stuck = std::io::copy(&mut std::io::repeat(0), &mut peer.ask("reset 2"));
    assert_eq!(stuck.unwrap_err().kind(), ErrorKind::ConnectionReset);

    let mut streams: Vec<_> = (0..1000).map(|_| peer.ask("echo")).collect();
    for (index, stream) in streams.iter_mut().enumerate() {
        stream.write_all(&index.to_le_bytes()).unwrap();
    }
    for (index, stream) in streams.iter_mut().enumerate().rev() {
        let mut echo = [0; 8];
        stream.read_exact(&mut echo).unwrap();
        assert_eq!(usize::from_le_bytes(echo), index);
    }
    let growth = guest.peak_bytes() - before;
    assert!(growth < 1000 * (192 << 10), "{growth}");
    drop(streams);

    // The command exits while its last bytes are still in the guest's kernel.
    let last = peer.ask(&format!("exit {}", 8 * MIB));
    std::thread::sleep(Duration::from_secs(1));
    expect_stream(last, 8 * MIB);
    guest.finish().ok()
}

#[test]
fn published_ports_carry_tcp_and_udp_and_the_guest_can_open_nothing() {
    let scratch = with_peer();
    let options = "run --publish 0:7 --publish 0:7/udp --publish 0:8 --publish 0:9";
    let script = "./peer 8 127.0.0.1 >/dev/null & exec ./peer 7";
    let mut guest = Background::vmprof(&scratch, options, &["sh", "-c", script]);
    let peer = Peer::Published(guest.port_for("7"));
    // These two come before the guest has started.
    let unheard = TcpStream::connect(("127.0.0.1", guest.port_for("9"))).unwrap();
    peer.download(8, 0);
    Peer::Published(guest.port_for("8")).upload(MIB, 0);

    let port = guest.port_for("7/udp");
    let clients = [1, 1500, 65_507].map(|length| {
        let client = UdpSocket::bind("127.0.0.1:0").unwrap();
        client.connect(("127.0.0.1", port)).unwrap();
        client.set_read_timeout(PATIENCE).unwrap();
        let datagram: Vec<_> = (0..=250).cycle().take(length).collect();
        client.send(&datagram).unwrap();
        (client, datagram)
    });
    for (client, datagram) in clients {
        let mut echo = vec![0; 1 << 16];
        let length = client.recv(&mut echo).unwrap();
        assert!(echo[..length] == datagram);
    }

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    assert_eq!(peer.dial(&listener), "Connection refused");
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    let waiter = std::thread::spawn(|| assert_is_reset(unheard));
    guest.wait_for("nothing in the guest listens on port 9");
    waiter.join().unwrap();
    exercise(guest, &peer);
}

#[test]
#[ignore = "one direction is enough for `make test`; `make test-full` runs this"]
fn a_connection_that_the_guest_opens_goes_through_the_same() {
    with_only_loopback(|| {
        let scratch = with_peer();
        let mut guest = Background::vmprof(&scratch, "run --net --publish 7:7 ./peer 7", &[]);
        guest.wait_for("listening");
        let closed = Peer::Published(7).ask("dial 8");
        assert_eq!(
            std::io::read_to_string(closed).unwrap(),
            "Connection refused"
        );
        exercise(guest, &Peer::dialling(7));
    });
}

/// Gives `db.example.test` the host's address, and knows no other name.
fn serve_names(socket: &UdpSocket) {
    const QUESTION: &[u8] = b"\x02db\x07example\x04test\0\0\x01\0\x01";
    const ANSWER: &[u8] = b"\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04\x0a\0\x02\x02";
    let mut query = [0; 512];
    while let Ok((length, client)) = socket.recv_from(&mut query) {
        let mut reply = query[..length].to_vec();
        reply[2..4].copy_from_slice(&[0x81, 0x80]);
        if reply.ends_with(QUESTION) {
            reply[7] = 1;
            reply.extend(ANSWER);
        }
        socket.send_to(&reply, client).unwrap();
    }
}

#[test]
fn with_net_the_guest_reaches_the_host_by_name_and_sees_no_store_of_keys() {
    with_only_loopback(|| {
        let scratch = Scratch::new();
        let names = UdpSocket::bind("127.0.0.1:53").unwrap();
        std::thread::spawn(move || serve_names(&names));
        let server = TcpListener::bind("127.0.0.1:7").unwrap();
        let upload = std::thread::spawn(move || {
            std::io::copy(&mut server.accept().unwrap().0, &mut std::io::sink()).unwrap()
        });
        scratch.sh("mkdir -p home/.ssh home/.aws; echo key > home/.ssh/id; echo key > home/.netrc");
        let script = r#"
            for name in db host.vmprof.internal; do getent ahostsv4 $name | awk '/STREAM/ { print $1, $3 }'; done
            ls -A ~; busybox ping -c 1 10.0.2.2 | grep -c '1 packets received'
            bash -c 'echo > /dev/tcp/192.0.2.1/80' 2>&1 | grep -c 'connect: No route to host'
            bash -c 'exec 3<> /dev/udp/10.0.2.2/9; echo >&3; head -c 1 <&3' 2>&1 | grep -c refused
            bash -c 'head -c 4M /dev/zero > /dev/tcp/host.vmprof.internal/7'"#;
        let mut vmprof = scratch.command(VMPROF);
        vmprof.env("VMPROF_CACHE", images::Cache::open().unwrap().dir());
        vmprof.env("HOME", scratch.path("home"));
        vmprof.args(["run", "--net", "--unhide", "home/.aws", "sh", "-ec", script]);
        let ran = Ran::of(&mut vmprof).ok();
        assert_eq!(
            ran.text(),
            "10.0.2.2 db.example.test\n10.0.2.2 host.vmprof.internal\n.aws\n1\n1\n1\n"
        );
        assert_eq!(upload.join().unwrap(), 4 * MIB);
        assert!(
            ran.stderr.contains("so it does not see /"),
            "{}",
            ran.stderr
        );
    });
}

#[test]
#[ignore = "it takes half a minute; `make test-full` runs this"]
fn a_server_is_profiled_without_its_client() {
    let scratch = Scratch::new();
    let configuration = crate::support::workload("nginx.conf");
    std::fs::copy(configuration, scratch.path("nginx.conf")).unwrap();
    let options = "record -F 5000 -U --publish 0:8080 nginx -p . -c nginx.conf -g";
    let mut guest = Background::vmprof(&scratch, options, &["daemon off;"]);
    let port = guest.port_for("8080");
    let url = format!("http://127.0.0.1:{port}/");
    crate::support::wait_until("nginx answers", || {
        Ran::of(scratch.command("ab").arg(&url)).status == Some(0)
    });
    let load = scratch.sh(&format!("ab -q -c 16 -n 4000 {url}"));
    assert!(load.contains("Failed requests:        0\n"), "{load}");
    scratch.sh(&format!("kill -INT {}", guest.child.id()));
    guest.finish();

    let recording = scratch.read("vmprof.data");
    assert!(recording.of_process("ab").is_empty());
    let serving = recording.select(|sample| sample.has("ngx_process_events_and_timers"));
    assert!(share(&serving, 300, |sample| sample.is_complete()) >= 99.0);
    let path = ["start_xmit", "tcp_sendmsg", "ngx_writev"];
    assert!(serving.iter().any(|sample| sample.passes_through(&path)));
}

#[test]
fn what_cannot_work_is_refused_and_without_either_option_there_is_no_device() {
    let scratch = Scratch::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (tcp_port, udp_port) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap());
    let in_use = "Address already in use (os error 98); choose another port";
    for (options, cause) in [
        (format!("--publish {tcp_port}:80"), in_use),
        (format!("--publish {udp_port}:80/udp"), in_use),
        ("--deterministic --net".into(), "leave out --deterministic"),
        (
            "--deterministic --publish 0:80".into(),
            "leave out --deterministic",
        ),
        ("--publish 80".into(), "as in 8080:80"),
    ] {
        let words = format!("record {options} echo ran");
        let ran = scratch.vmprof(&words.split(' ').collect::<Vec<_>>());
        assert!(ran.status != Some(0) && ran.stdout.is_empty(), "{options}");
        assert!(ran.stderr.contains(cause), "{}", ran.stderr);
        assert!(!scratch.path("vmprof.data").exists());
    }
    let script = "ls /sys/class/net; cat /sys/bus/virtio/devices/*/device";
    let ran = scratch.vmprof(&["run", "sh", "-c", script]).ok();
    assert_eq!(ran.text(), "lo\n0x001a\n0x001a\n0x0003\n");
}
