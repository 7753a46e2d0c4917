//! The agent's end of the FIFO.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

use agent::protocol::{FromAgent, Mark, Marking, PromptMarks};
use anyhow::{Context, Result};
use nix::sys::stat::Mode;

use super::lines::{Line, Lines};
use super::requests::Request;
use super::syntax::{FIFO, SYNTAX, Written, bounds_region, is_urgent, parse_line};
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
    prompt: PromptMarks,
    has_announced: bool,
}

impl Marks {
    pub fn open(prompt: PromptMarks) -> Result<Self> {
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
            prompt,
            has_announced: false,
        })
    }

    pub fn relay(&mut self, port: &mut Port) -> Result<()> {
        // One read only, which `vmprof-mark` relies on to tell when its mark has been relayed.
        let Ok(length @ 1..) = self.fifo.read(&mut self.buffer) else {
            return Ok(());
        };
        if self.prompt == PromptMarks::All {
            Request::ExcuseDisplaced.make();
        }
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

    fn relay_mark(&mut self, written: Written, read_at: u64, port: &mut Port) -> Result<()> {
        let is_prompt = written.mark.as_ref().is_none_or(bounds_region)
            && match self.prompt {
                PromptMarks::None => false,
                PromptMarks::OfWritersThatWait => written.waits,
                PromptMarks::All => true,
            };
        if is_prompt && !std::mem::replace(&mut self.has_announced, true) {
            port.send(&FromAgent::RegionsAhead)?;
        }
        let Some(mark) = written.mark else {
            return Ok(());
        };
        let can_wait = !is_prompt && !is_urgent(&mark);
        let message = FromAgent::Mark(Marking {
            time_ns: self.time_of(&mark, written.stamp, read_at),
            mark,
            scope: written.scope,
            is_prompt,
        });
        if can_wait {
            port.queue(&message)
        } else {
            port.send(&message)
        }
    }

    fn relay_line(&mut self, line: &Line, port: &mut Port) -> Result<()> {
        let text = String::from_utf8_lossy(&line.bytes);
        match parse_line(&text) {
            Some(written) => self.relay_mark(written, line.read_at, port),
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
