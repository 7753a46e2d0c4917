//! The command's stdin, stdout and stderr: pipes or a pseudo-terminal, relayed through the port.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::fchown;

use agent::protocol::{ByteBuf, FromAgent, OUTPUT_WINDOW, Stdio, Stream, Terminal, WindowSize};
use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{InputFlags, OutputFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::pipe2;

use crate::clock::{Holdoff, MILLISECOND};
use crate::port::Port;

/// Large enough that the command seldom waits out a holdoff.
const PIPE_BYTES: i32 = 1 << 20;
const OUTPUT_PIECE: u64 = 64 << 10;
/// The first output after a silence goes at once. What follows within this time goes together.
const OUTPUT_HOLDOFF_NS: u64 = 10 * MILLISECOND;
/// Without this, each read of a full pipe would wake the agent.
const INPUT_HOLDOFF_NS: u64 = 5 * MILLISECOND;

/// The command's ends: its descriptors 0, 1 and 2.
pub struct CommandEnds(pub [OwnedFd; 3]);

pub struct Streams {
    pub input: Input,
    /// Stdout, then stderr.
    pub outputs: [Output; 2],
    /// The master, and a slave that keeps it from reporting a hang-up.
    terminal: Option<(OwnedFd, OwnedFd)>,
}

impl Streams {
    pub fn open(stdio: Stdio, (uid, gid): (u32, u32)) -> Result<(Self, CommandEnds)> {
        let terminal = stdio.terminal.map(open_terminal).transpose()?;
        let share = |(master, slave): &(OwnedFd, OwnedFd)| -> Result<_> {
            Ok((master.try_clone()?, slave.try_clone()?))
        };
        let (our_stdout, stdout) = terminal.as_ref().map_or_else(pipe, share)?;
        let (our_stdin, stdin) = match &terminal {
            Some(terminal) if stdio.terminal.is_some_and(|kind| kind.interactive) => {
                share(terminal)?
            }
            _ => pipe().map(|(reader, writer)| (writer, reader))?,
        };
        let (our_stderr, stderr) = if stdio.stderr_joins_stdout {
            (None, stdout.try_clone()?)
        } else {
            pipe().map(|(reader, writer)| (Some(reader), writer))?
        };
        let ends = [stdin, stdout, stderr];
        for end in &ends {
            // Opening /dev/stdout checks the owner of the pipe behind it.
            fchown(end, Some(uid), Some(gid))?;
        }
        let streams = Self {
            input: Input {
                file: Some(non_blocking(our_stdin)?),
                ..Input::default()
            },
            outputs: [
                Output::new(Stream::Stdout, Some(non_blocking(our_stdout)?)),
                Output::new(Stream::Stderr, our_stderr.map(non_blocking).transpose()?),
            ],
            terminal,
        };
        Ok((streams, CommandEnds(ends)))
    }

    pub fn output(&mut self, stream: Stream) -> &mut Output {
        &mut self.outputs[usize::from(stream == Stream::Stderr)]
    }

    pub fn close_output(&mut self, stream: Stream) {
        self.output(stream).file = None;
        if stream == Stream::Stdout && self.terminal.take().is_some() {
            // The terminal hangs up only when every copy of its master is closed.
            self.input.file = None;
        }
    }

    pub fn resize(&self, size: WindowSize) {
        if let Some((master, _)) = &self.terminal {
            let size = window_size(size);
            // SAFETY: TIOCSWINSZ reads one `winsize`, and cannot fail on a master.
            unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) };
        }
    }

    /// When a holdoff ends.
    pub fn deadline(&self, now: u64) -> Option<u64> {
        let outputs = self.outputs.iter().map(|output| &output.holdoff);
        outputs
            .chain([&self.input.holdoff])
            .filter_map(|holdoff| holdoff.end(now))
            .min()
    }
}

fn window_size(size: WindowSize) -> Winsize {
    Winsize {
        ws_row: size.rows,
        ws_col: size.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}

/// The reading end, then the writing end.
fn pipe() -> Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = pipe2(OFlag::O_CLOEXEC)?;
    fcntl(&reader, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES))?;
    Ok((reader, writer))
}

fn non_blocking(end: OwnedFd) -> Result<File> {
    fcntl(&end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(end.into())
}

fn open_terminal(terminal: Terminal) -> Result<(OwnedFd, OwnedFd)> {
    let pair = openpty(&window_size(terminal.size), None)
        .context("the guest's kernel has no pseudo-terminals; pipe vmprof's output to `cat`")?;
    for end in [&pair.master, &pair.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    let mut settings = tcgetattr(&pair.slave)?;
    settings.input_flags |= InputFlags::IUTF8;
    // Unless it is in raw mode, the host's terminal adds the carriage returns itself.
    settings
        .output_flags
        .set(OutputFlags::OPOST, terminal.interactive);
    tcsetattr(&pair.slave, SetArg::TCSANOW, &settings)?;
    Ok((pair.master, pair.slave))
}

#[derive(Default)]
pub struct Input {
    file: Option<File>,
    unwritten: VecDeque<u8>,
    holdoff: Holdoff,
}

impl Input {
    /// The descriptor to wait on until it can be written.
    pub fn waiting(&self, now: u64) -> Option<BorrowedFd<'_>> {
        let has_work = !self.unwritten.is_empty() && self.holdoff.end(now).is_none();
        self.file.as_ref().filter(|_| has_work).map(File::as_fd)
    }

    pub fn accept(&mut self, bytes: &[u8], port: &mut Port) -> Result<()> {
        self.unwritten.extend(bytes);
        self.relay(port)
    }

    /// The host ends the input only when asked for more, so nothing is unwritten by then.
    pub fn close(&mut self) {
        self.file = None;
    }

    pub fn relay(&mut self, port: &mut Port) -> Result<()> {
        let Some(file) = &mut self.file else {
            return Ok(());
        };
        match file.write(self.unwritten.make_contiguous()) {
            Ok(count) => drop(self.unwritten.drain(..count)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // The command has closed its stdin.
            Err(_) => {
                self.close();
                return Ok(());
            }
        }
        if self.unwritten.is_empty() {
            return port.send(&FromAgent::StdinWanted);
        }
        self.holdoff.start(INPUT_HOLDOFF_NS);
        Ok(())
    }
}

pub struct Output {
    pub stream: Stream,
    file: Option<File>,
    /// What is left of the window.
    credit: u64,
    holdoff: Holdoff,
}

impl Output {
    fn new(stream: Stream, file: Option<File>) -> Self {
        Self {
            stream,
            file,
            credit: OUTPUT_WINDOW as u64,
            holdoff: Holdoff::default(),
        }
    }

    /// The descriptor to wait on until it can be read.
    pub fn waiting(&self, now: u64) -> Option<BorrowedFd<'_>> {
        let may_send = self.credit > 0 && self.holdoff.end(now).is_none();
        self.file.as_ref().filter(|_| may_send).map(File::as_fd)
    }

    pub fn add_credit(&mut self, bytes: u32) {
        self.credit += u64::from(bytes);
    }

    /// Sends what the window allows, and says whether that was all there is for now.
    pub fn relay(&mut self, port: &mut Port) -> Result<bool> {
        while let Some(file) = self.file.as_ref().filter(|_| self.credit > 0) {
            let wanted = self.credit.min(OUTPUT_PIECE);
            let mut bytes = Vec::with_capacity(usize::try_from(wanted)?);
            let outcome = file.take(wanted).read_to_end(&mut bytes);
            let count = bytes.len() as u64;
            if count > 0 {
                self.credit -= count;
                port.send(&FromAgent::Output {
                    stream: self.stream,
                    bytes: ByteBuf::from(bytes),
                })?;
            }
            match outcome {
                Ok(_) if count == wanted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.holdoff.start(OUTPUT_HOLDOFF_NS);
                    return Ok(true);
                }
                Ok(_) | Err(_) => self.file = None,
            }
        }
        Ok(self.file.is_none())
    }
}
