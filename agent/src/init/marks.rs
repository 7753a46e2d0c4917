//! Marks from the workload: the FIFO that takes them, and the `vmprof-mark` command that writes it.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::process::ExitCode;
use std::time::Duration;

use agent::protocol::{FromAgent, Mark};
use anyhow::{Context, Result};
use nix::sys::stat::Mode;

use crate::clock;
use crate::port::Port;

pub const COMMAND: &str = "vmprof-mark";
const FIFO: &str = "/dev/vmprof-mark";
const SYNTAX: &str = "note TEXT | begin NAME | end NAME [--count N] | pause | resume";
/// Up to this length, lines from several writers are never mixed.
const MAX_LINE: usize = libc::PIPE_BUF;
const PIPE_CAPACITY: usize = 64 << 10;
const RELAY_PATIENCE: Duration = Duration::from_secs(2);

pub struct Marks {
    fifo: File,
    buffer: Vec<u8>,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    /// When the latest bytes came.
    read_at: u64,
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
            partial: Vec::new(),
            read_at: 0,
            has_warned: false,
        })
    }

    pub fn relay(&mut self, port: &mut Port) -> Result<()> {
        // One read only, which `wait_until_relayed` relies on.
        let Ok(length @ 1..) = self.fifo.read(&mut self.buffer) else {
            return Ok(());
        };
        self.read_at = clock::now();
        let mut bytes = std::mem::take(&mut self.partial);
        bytes.extend_from_slice(&self.buffer[..length]);
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            let cut = &line[..line.len().min(MAX_LINE)];
            if !line.ends_with(b"\n") {
                self.partial = cut.to_vec();
                break;
            }
            self.relay_line(cut, port)?;
        }
        Ok(())
    }

    /// Relays what is left when the command has ended, a last line with no line end included.
    pub fn finish(&mut self, port: &mut Port) -> Result<()> {
        self.relay(port)?;
        let last = std::mem::take(&mut self.partial);
        self.relay_line(&last, port)
    }

    fn relay_line(&mut self, line: &[u8], port: &mut Port) -> Result<()> {
        let text = String::from_utf8_lossy(line);
        match parse_line(&text) {
            Some((stamp, mark)) => {
                let urgent = is_urgent(&mark);
                let message = FromAgent::Mark {
                    time_ns: stamp.unwrap_or(self.read_at).min(self.read_at),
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

fn split_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// A mark, after `@NANOSECONDS` if the writer read the clock itself.
fn parse_line(line: &str) -> Option<(Option<u64>, Mark)> {
    let (first, rest) = split_word(line);
    match first.strip_prefix('@') {
        Some(stamp) => Some((Some(stamp.parse().ok()?), parse(rest)?)),
        None => Some((None, parse(line)?)),
    }
}

fn parse(text: &str) -> Option<Mark> {
    let (verb, rest) = split_word(text);
    Some(match (verb.to_ascii_lowercase().as_str(), rest) {
        ("pause", "") => Mark::Pause,
        ("resume", "") => Mark::Resume,
        (_, "") => return None,
        ("note", text) => Mark::Note(text.to_owned()),
        ("begin", name) => Mark::Begin(name.to_owned()),
        ("end", rest) => parse_end(rest)?,
        _ => return None,
    })
}

/// `NAME`, with `--count N` or `--count=N` after or before it.
fn parse_end(text: &str) -> Option<Mark> {
    let Some((before, option)) = text.rsplit_once("--count") else {
        return Some(Mark::End {
            name: text.to_owned(),
            count: None,
        });
    };
    let (count, after) = split_word(option.strip_prefix('=').unwrap_or(option));
    let name = match (before.trim_end(), after) {
        ("", "") => return None,
        (name, "") | ("", name) => name.to_owned(),
        _ => return None,
    };
    Some(Mark::End {
        name,
        count: Some(count.parse().ok()?),
    })
}

/// `vmprof-mark`.
pub fn command(arguments: &[String]) -> Result<ExitCode> {
    let text = arguments.join(" ").replace('\n', " ");
    if ["-h", "--help"].contains(&text.as_str()) {
        println!("usage: {COMMAND} {SYNTAX}");
        return Ok(ExitCode::SUCCESS);
    }
    let Some(mark) = parse(&text) else {
        eprintln!("usage: {COMMAND} {SYNTAX}");
        return Ok(ExitCode::from(2));
    };
    let mut fifo = OpenOptions::new().write(true).open(FIFO).context(FIFO)?;
    let line = format!("@{} {text}\n", clock::now());
    anyhow::ensure!(
        line.len() <= MAX_LINE,
        "a mark, with its time, is at most {MAX_LINE} bytes"
    );
    fifo.write_all(line.as_bytes()).context(FIFO)?;
    if is_urgent(&mark) {
        wait_until_relayed(&mut fifo)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The host acts on these when they arrive. It places the others by their times.
fn is_urgent(mark: &Mark) -> bool {
    matches!(mark, Mark::Pause | Mark::Resume)
}

/// The agent relays what it has read before it reads again. So once it has taken our line, and
/// then an empty one, the host has the mark.
fn wait_until_relayed(fifo: &mut File) -> Result<()> {
    let taken = |fifo: &File| {
        let mut unread: libc::c_int = 0;
        // SAFETY: FIONREAD writes one integer.
        unsafe { libc::ioctl(fifo.as_raw_fd(), libc::FIONREAD, &raw mut unread) };
        (unread == 0).then_some(())
    };
    clock::wait_for(RELAY_PATIENCE, || taken(fifo));
    fifo.write_all(b"\n")?;
    clock::wait_for(RELAY_PATIENCE, || taken(fifo));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_kind_of_mark() {
        let end = |name: &str, count| Mark::End {
            name: name.into(),
            count,
        };
        for (line, stamp, mark) in [
            (
                "note cache is  warm\n",
                None,
                Mark::Note("cache is  warm".into()),
            ),
            ("@12 begin a b\r\n", Some(12), Mark::Begin("a b".into())),
            ("end a b", None, end("a b", None)),
            ("end a b --count 7", None, end("a b", Some(7))),
            ("end --count=7 a", None, end("a", Some(7))),
            ("  PAUSE ", None, Mark::Pause),
            ("@0\tresume", Some(0), Mark::Resume),
        ] {
            assert_eq!(parse_line(line), Some((stamp, mark)), "{line:?}");
        }
    }

    #[test]
    fn refuses_what_is_no_mark() {
        let ends = [
            "end",
            "end --count 1",
            "end a --count",
            "end a --count -1",
            "end a --count 1 b",
        ];
        for line in ["", "begin", "pause now", "stop", "@x pause", "@1"]
            .iter()
            .chain(&ends)
        {
            assert_eq!(parse_line(line), None, "{line:?}");
        }
    }
}
