//! The host's side of the command in the guest: what it is given, and its standard streams.

mod environment;
mod input;
mod output;
mod plan;
mod terminal;

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::UNIX_EPOCH;

use agent::protocol::{FromAgent, Stdio, Stream, ToAgent};

use input::Input;
use output::Output;
pub use plan::{Plan, Request, RootChoice};
use terminal::{RawMode, ResizeWatch};

const MAX_WARNING_CHARS: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot set up the command's standard streams: {0}")]
    Setup(#[from] io::Error),
    #[error("cannot write the command's output: {0}")]
    Write(io::Error),
    #[error("the guest sent more output than it had been given room for")]
    WindowExceeded,
}

/// Receives the command's output in place of stdout and stderr. It must not block.
pub type Capture = Arc<dyn Fn(Stream, &[u8]) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Options {
    /// As in the [`Plan`]'s job.
    pub stdio: Stdio,
    /// Do all I/O inside [`Workload::receive`], so that its timing cannot reach the guest.
    pub deterministic: bool,
    /// With this, a terminal is not read either: it belongs to the caller.
    pub capture: Option<Capture>,
}

/// Messages for the agent, from any thread.
#[derive(Clone)]
struct Outbox {
    messages: Arc<Mutex<Vec<ToAgent>>>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl Outbox {
    fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            messages: Arc::default(),
            wake: Arc::new(wake),
        }
    }

    fn post(&self, message: ToAgent) {
        self.messages
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(message);
        (self.wake)();
    }

    fn take(&self) -> Vec<ToAgent> {
        std::mem::take(&mut self.messages.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Carries the command's standard streams. Dropping it restores the terminal and abandons any
/// output not yet written.
pub struct Workload {
    outbox: Outbox,
    input: Input,
    stdout: Output,
    stderr: Output,
    capture: Option<Capture>,
    wants_raw_mode: bool,
    raw_mode: Option<RawMode>,
    _resizes: Option<ResizeWatch>,
}

impl Workload {
    /// `wake` is called, from any thread, when [`pending`](Self::pending) has something new.
    pub fn start(
        options: &Options,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let outbox = Outbox::new(wake);
        let terminal = options.stdio.terminal;
        Ok(Self {
            input: Input::of_stdin(options, outbox.clone())?,
            stdout: Output::of(Stream::Stdout, options, outbox.clone())?,
            stderr: Output::of(Stream::Stderr, options, outbox.clone())?,
            capture: options.capture.clone(),
            wants_raw_mode: terminal.is_some_and(|terminal| terminal.interactive),
            raw_mode: None,
            _resizes: terminal
                .map(|_| ResizeWatch::start(outbox.clone()))
                .transpose()?,
            outbox,
        })
    }

    /// Acts on `Output`, `StdinWanted` and `BootTimeWanted`, and ignores the rest. Unless the run is
    /// deterministic, it never waits for a reader or for input.
    pub fn receive(&mut self, message: &FromAgent) -> Result<(), Error> {
        match message {
            FromAgent::Output {
                stream: Stream::Stdout,
                bytes,
            } => self.stdout.write(bytes)?,
            FromAgent::Output {
                stream: Stream::Stderr,
                bytes,
            } => self.stderr.write(bytes)?,
            FromAgent::StdinWanted => {
                // Not before now, so that Ctrl-C still reaches vmprof while the guest boots.
                if std::mem::take(&mut self.wants_raw_mode) {
                    self.raw_mode = Some(RawMode::enter()?);
                }
                self.input.request();
            }
            FromAgent::BootTimeWanted { monotonic_ns } => {
                // The message's delay puts the guest slightly ahead. Were it behind, the files that it
                // writes to the host would seem to come from the future, which make complains of.
                let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
                let since_epoch_ns = u64::try_from(now)
                    .unwrap_or(0)
                    .saturating_sub(*monotonic_ns);
                self.outbox.post(ToAgent::BootTime { since_epoch_ns });
            }
            _ => {}
        }
        Ok(())
    }

    /// Prints one of vmprof's own lines among the command's output, whatever the terminal's mode.
    pub fn say(&mut self, text: &str) {
        let end = if self.raw_mode.is_some() {
            "\r\n"
        } else {
            "\n"
        };
        let line = format!("vmprof: {text}{end}");
        match &self.capture {
            Some(capture) => capture(Stream::Stderr, line.as_bytes()),
            None => self.stderr.write_own(line.as_bytes()),
        }
    }

    /// Takes the messages that wait to go to the agent.
    pub fn pending(&self) -> Vec<ToAgent> {
        self.outbox.take()
    }

    /// In a deterministic run, a SHA-256 of the input that was sent to the guest.
    pub fn stdin_digest(&self) -> Option<[u8; 32]> {
        self.input.digest()
    }

    /// Waits until all output is written or its reader has gone, and restores the terminal.
    pub fn finish(self) -> Result<(), Error> {
        self.stdout.finish().and(self.stderr.finish())
    }
}

/// Text from the guest as one short line that a terminal cannot take for a command.
pub fn printable(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars().take(MAX_WARNING_CHARS) {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// Repeats `operation` while it is interrupted, or would block because another process has made
/// the descriptor non-blocking.
fn blocking<T>(
    file: &std::fs::File,
    ready: nix::poll::PollFlags,
    mut operation: impl FnMut(&std::fs::File) -> io::Result<T>,
) -> io::Result<T> {
    use nix::poll::{PollFd, PollTimeout, poll};
    use std::os::fd::AsFd;
    loop {
        match operation(file) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                // A failure here shows in the next attempt.
                poll(&mut [PollFd::new(file.as_fd(), ready)], PollTimeout::NONE).ok();
            }
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_cannot_drive_the_terminal() {
        assert_eq!(
            printable("a\x1b[2J\r\n\u{9b}é"),
            "a\\u{1b}[2J\\r\\n\\u{9b}é"
        );
        assert_eq!(printable(&"x".repeat(1 << 20)).len(), MAX_WARNING_CHARS);
    }
}
