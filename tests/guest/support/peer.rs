//! A guest that runs `peer.c`, and the host's end of what that does.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::geteuid;

use super::{Ran, Scratch, VMPROF, wait_until};

pub const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
const PIECE_BYTES: u64 = 1 << 16;

/// Runs `test` in a network namespace that has only loopback, whose name server is 127.0.0.1. A
/// guest with `--net` can then reach nothing but what the test starts, and every port is free.
pub fn with_only_loopback(test: impl FnOnce()) {
    const INSIDE: &str = "VMPROF_TEST_HAS_ONLY_LOOPBACK";
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    let (scratch, thread) = (Scratch::new(), std::thread::current());
    // Nothing can be fetched in there.
    scratch.vmprof(&["run", "true"]).ok();
    scratch.write("resolv.conf", "nameserver 127.0.0.1\nsearch example.test\n");
    let script = "ip link set lo up; mount --bind resolv.conf /etc/resolv.conf; exec \"$@\"";
    let mut unshare = scratch.command("unshare");
    unshare.args((!geteuid().is_root()).then_some("--map-root-user"));
    unshare.args(["--net", "--mount", "sh", "-ec", script, "sh"]);
    unshare
        .arg(std::env::current_exe().unwrap())
        .env(INSIDE, "1");
    unshare.args(["--include-ignored", "--exact", thread.name().unwrap()]);
    assert!(Ran::of(&mut unshare).ok().text().contains("1 passed"));
}

/// A program that is killed if the test leaves it running. Its output is in files.
pub struct Background<'a> {
    pub child: Child,
    scratch: &'a Scratch,
    name: &'a str,
}

impl<'a> Background<'a> {
    pub fn start(scratch: &'a Scratch, name: &'a str, command: &mut Command) -> Self {
        let [out, err] = ["out", "err"].map(|it| scratch.path(&format!("{name}.{it}")));
        command.stdout(File::create(out).unwrap());
        command.stderr(File::create(err).unwrap());
        let child = command.spawn().unwrap();
        Self {
            child,
            scratch,
            name,
        }
    }

    /// `arguments` are split at spaces, and `command` is not.
    pub fn vmprof(scratch: &'a Scratch, arguments: &str, command: &[&str]) -> Self {
        let mut vmprof = scratch.command(VMPROF);
        vmprof.args(arguments.split(' ')).args(command);
        Self::start(scratch, "vmprof", &mut vmprof)
    }

    fn output(&self, kind: &str) -> String {
        fs::read_to_string(self.scratch.path(&format!("{}.{kind}", self.name))).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        wait_until(text, || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let printed = self.output("out") + &self.output("err");
            assert!(!has_ended || printed.contains(text), "{printed}");
            printed.contains(text)
        });
    }

    /// The host's port that `--publish 0:GUEST` has got.
    #[track_caller]
    pub fn port_for(&mut self, guest: &str) -> u16 {
        let ending = format!(":{guest}\n");
        self.wait_for(&ending);
        let said = self.output("err");
        let before = said.split_once(&ending).unwrap().0;
        before.rsplit_once(':').unwrap().1.parse().unwrap()
    }

    /// The most memory that it has had.
    pub fn peak_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let mut words = status.split_once("VmHWM:").unwrap().1.split_whitespace();
        words.next().unwrap().parse::<u64>().unwrap() << 10
    }

    pub fn finish(mut self) -> Ran {
        Ran {
            status: self.child.wait().unwrap().code(),
            stdout: self.output("out").into(),
            stderr: self.output("err"),
        }
    }
}

impl Drop for Background<'_> {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// Gives connections to `peer.c`.
pub enum Peer {
    /// At this port of the host.
    Published(u16),
    /// Asked at that port, it connects to the listener.
    Dialling(u16, TcpListener),
}

impl Peer {
    pub fn dialling(port: u16) -> Self {
        Self::Dialling(port, TcpListener::bind("127.0.0.1:0").unwrap())
    }

    /// A new connection, on which it has been given `order`.
    #[track_caller]
    pub fn ask(&self, order: &str) -> TcpStream {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
        let mut stream = match self {
            Self::Published(port) => TcpStream::connect(("127.0.0.1", *port)).unwrap(),
            Self::Dialling(port, listener) => {
                assert_eq!(Self::Published(*port).dial(listener), "Success");
                listener.accept().unwrap().0
            }
        };
        stream.set_read_timeout(PATIENCE).unwrap();
        stream.set_write_timeout(PATIENCE).unwrap();
        stream.write_all(format!("{order}\n").as_bytes()).unwrap();
        stream
    }

    /// What came of the guest's attempt to connect.
    pub fn dial(&self, listener: &TcpListener) -> String {
        let port = listener.local_addr().unwrap().port();
        std::io::read_to_string(self.ask(&format!("dial {port}"))).unwrap()
    }

    #[track_caller]
    pub fn upload(&self, bytes: u64, pause_seconds: u32) {
        let mut stream = self.ask(&format!("sink {pause_seconds}"));
        send_stream(&mut stream, bytes);
        stream.shutdown(Shutdown::Write).unwrap();
        assert_eq!(std::io::read_to_string(stream).unwrap(), bytes.to_string());
    }

    #[track_caller]
    pub fn download(&self, bytes: u64, pause_seconds: u32) {
        let stream = self.ask(&format!("source {bytes}"));
        std::thread::sleep(Duration::from_secs(pause_seconds.into()));
        expect_stream(stream, bytes);
    }
}

/// The stream in which no two words are alike, in pieces.
fn pieces(bytes: u64) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.div_ceil(PIECE_BYTES)).map(move |piece| {
        let words = piece * PIECE_BYTES / 8..bytes.min((piece + 1) * PIECE_BYTES) / 8;
        let words: Vec<_> = words
            .map(|it| it.wrapping_mul(STEP).to_le_bytes())
            .collect();
        words.into_flattened()
    })
}

pub fn send_stream(stream: &mut TcpStream, bytes: u64) {
    pieces(bytes).for_each(|piece| stream.write_all(&piece).unwrap());
}

#[track_caller]
pub fn expect_stream(mut stream: TcpStream, bytes: u64) {
    for (index, piece) in pieces(bytes).enumerate() {
        let mut got = vec![0; piece.len()];
        stream.read_exact(&mut got).unwrap();
        assert!(got == piece, "piece {index} differs");
    }
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}
