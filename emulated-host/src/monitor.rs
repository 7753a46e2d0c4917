//! QEMU's monitor (QMP), through which a machine is started, stopped, saved and restored.

use std::io::{self, BufRead, BufReader, IoSlice, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde_json::{Value, json};

/// Every exchange takes moments, even on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Monitor(BufReader<UnixStream>);

/// Our end, and QEMU's.
fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (ours, qemus) = UnixStream::pair()?;
    ours.set_read_timeout(Some(PATIENCE))?;
    ours.set_write_timeout(Some(PATIENCE))?;
    Ok((ours, qemus))
}

impl Monitor {
    /// Also returns QEMU's end.
    pub fn new() -> io::Result<(Self, UnixStream)> {
        socket_pair().map(|(ours, qemus)| (Self(BufReader::new(ours)), qemus))
    }

    pub fn greet(&mut self) -> io::Result<()> {
        self.execute("qmp_capabilities", &json!({"enable": ["oob"]}))
    }

    /// The answer is not awaited: the doorbell may hold QEMU up before it is sent.
    pub fn run(&mut self) -> io::Result<()> {
        self.send(&json!({"execute": "cont"}))
    }

    /// Returns once QEMU has queued the order, which it does even while the doorbell holds it up.
    pub fn order_stop(&mut self) -> io::Result<()> {
        self.send(&json!({"execute": "stop"}))?;
        // Any command that is answered out of band would do.
        self.send(&json!({"exec-oob": "query-yank", "id": "queued"}))?;
        self.read_until(|message| message["id"] == "queued")
    }

    /// The state of a stopped machine, without its RAM.
    pub fn save(&mut self) -> io::Result<Vec<u8>> {
        let mut state = Vec::new();
        self.migrate("migrate")?.read_to_end(&mut state)?;
        self.await_migration().map(|()| state)
    }

    pub fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        self.migrate("migrate-incoming")?.write_all(state)?;
        self.await_migration()
    }

    /// Returns the stream of the machine's state.
    fn migrate(&mut self, command: &str) -> io::Result<UnixStream> {
        let on = |name| json!({"capability": name, "state": true});
        let capabilities = json!({"capabilities": [on("x-ignore-shared"), on("events")]});
        self.execute("migrate-set-capabilities", &capabilities)?;

        let (ours, qemus) = socket_pair()?;
        let getfd = json!({"execute": "getfd", "arguments": {"fdname": "state"}}).to_string();
        sendmsg::<()>(
            self.0.get_ref().as_raw_fd(),
            &[IoSlice::new(getfd.as_bytes())],
            &[ControlMessage::ScmRights(&[qemus.as_raw_fd()])],
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        self.execute(command, &json!({"uri": "fd:state"}))?;
        Ok(ours)
    }

    fn await_migration(&mut self) -> io::Result<()> {
        self.read_until(|message| message["data"]["status"] == "completed")
    }

    fn execute(&mut self, command: &str, arguments: &Value) -> io::Result<()> {
        self.send(&json!({"execute": command, "arguments": arguments, "id": command}))?;
        self.read_until(|message| message["id"] == command)
    }

    fn send(&mut self, message: &Value) -> io::Result<()> {
        self.0.get_mut().write_all(message.to_string().as_bytes())
    }

    fn read_until(&mut self, is_awaited: impl Fn(&Value) -> bool) -> io::Result<()> {
        for line in (&mut self.0).lines() {
            let message: Value = serde_json::from_str(&line?)?;
            if message.get("error").is_some() || message["data"]["status"] == "failed" {
                return Err(io::Error::other(format!("QEMU said {message}")));
            }
            if is_awaited(&message) {
                return Ok(());
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
