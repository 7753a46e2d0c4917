//! The agent's end of the FIFO.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

use agent::protocol::{FromAgent, Mark};
use anyhow::{Context, Result};
use nix::sys::stat::Mode;

use super::lines::{Line, Lines};
use super::syntax::{FIFO, SYNTAX, is_urgent, parse_line};
use crate::clock;
use crate::port::Port;

const PIPE_CAPACITY: usize = 64 << 10;
const MAX_REMEMBERED_NAMES: usize = 1024;

pub struct Marks {
    fifo: File,
    buffer: Vec<u8>,
    lines: Lines,
    /// The regions whose last mark had no stamp, and the time that it was given.
    last_unstamped: HashMap<String, u64>,
    has_warned: bool,
}

impl Marks {
    pub fn open() -> Result<Self> {
        nix::unistd::mkfifo(FIFO, Mode::empty()).context(FIFO)?;
        fs::set_permissions(FIFO, Permissions::from_mode(0o622))?;
        // As a writer too, or the FIFO would report its end each time a writer left.
        let fifo = OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(FIFO)?;
        Ok(Self {
            fifo,
            buffer: vec![0; PIPE_CAPACITY],
            lines: Lines::default(),
            last_unstamped: HashMap::new(),
            has_warned: false,
        })
    }

    pub fn relay(&mut self, port: &mut Port) -> Result<()> {
        // One read only, which `vmprof-mark` relies on to tell when its mark has been relayed.
        let Ok(length @ 1..) = self.fifo.read(&mut self.buffer) else {
            return Ok(());
        };
        let lines = self.lines.split(&self.buffer[..length], clock::now());
        (lines.iter()).try_for_each(|line| self.relay_line(line, port))
    }

    /// Relays what is left when the command has ended, a last line with no line end included.
    pub fn finish(&mut self, port: &mut Port) -> Result<()> {
        self.relay(port)?;
        let last = self.lines.take_unfinished();
        self.relay_line(&last, port)
    }

    /// A mark with no stamp is dated when it is read, which may be after the next one's stamp.
    fn time_of(&mut self, mark: &Mark, stamp: Option<u64>, read_at: u64) -> u64 {
        let time_ns = stamp.unwrap_or(read_at).min(read_at);
        let (Mark::Begin(name) | Mark::End { name, .. }) = mark else {
            return time_ns;
        };
        if stamp.is_some() {
            return time_ns.max(self.last_unstamped.remove(name).unwrap_or(0));
        }
        if self.last_unstamped.len() == MAX_REMEMBERED_NAMES {
            self.last_unstamped.clear();
        }
        self.last_unstamped.insert(name.clone(), time_ns);
        time_ns
    }

    fn relay_line(&mut self, line: &Line, port: &mut Port) -> Result<()> {
        let text = String::from_utf8_lossy(&line.bytes);
        match parse_line(&text) {
            Some((stamp, mark)) => {
                let urgent = is_urgent(&mark);
                let message = FromAgent::Mark {
                    time_ns: self.time_of(&mark, stamp, line.read_at),
                    mark,
                };
                if urgent {
                    port.send(&message)
                } else {
                    port.queue(&message)
                }
            }
            None if text.trim().is_empty() || self.has_warned => Ok(()),
            None => {
                self.has_warned = true;
                port.warn(format!(
                    "ignoring {:?} in {FIFO}; a mark is: {SYNTAX}",
                    text.trim()
                ))
            }
        }
    }
}

impl AsFd for Marks {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fifo.as_fd()
    }
}
