//! Joins the three streams and the terminal to the agent's messages.

use std::time::UNIX_EPOCH;

use agent::protocol::{FromAgent, Stream, ToAgent};

use super::input::Input;
use super::output::Output;
use super::shared::{Error, Options};
use crate::config::Capture;
use crate::guest::outbox::Outbox;
use crate::guest::terminal::{RawMode, ResizeWatch};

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
    pub fn start(options: &Options) -> Result<Self, Error> {
        let outbox = Outbox::default();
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
