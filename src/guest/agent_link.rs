//! The front end's half of the conversation with the agent, or with the console if there is none.

use agent::protocol::{Decoder, FromAgent, ToAgent, encode};
use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::clock::GuestClock;
use super::streams::Workload;
use crate::messages::printable;

pub struct AgentLink {
    decoder: Decoder<FromAgent>,
    clock: GuestClock,
    /// `None` once the run is over.
    pub workload: Option<Workload>,
    /// Shown until the command first writes, so that the two never share a line.
    pub status_line: ProgressBar,
    job: Option<ToAgent>,
    /// Until the agent has taken its job it is sent nothing else, which could end up in a snapshot.
    is_listening: bool,
    unsent: Vec<ToAgent>,
}

impl AgentLink {
    pub fn new(workload: Workload, job: Option<ToAgent>, status_line: ProgressBar) -> Self {
        let (decoder, clock, unsent) = Default::default();
        Self {
            decoder,
            clock,
            workload: Some(workload),
            status_line,
            is_listening: job.is_none(),
            job,
            unsent,
        }
    }

    /// Handles the command's streams, and returns the other messages in `bytes`.
    pub fn receive(&mut self, bytes: &[u8], arrival_ns: u64) -> Result<Vec<FromAgent>> {
        let mut news = Vec::new();
        self.decoder.push(bytes);
        while let Some(mut message) = self.decoder.pop().context("the guest's agent is garbled")? {
            self.clock.translate(&mut message, arrival_ns);
            match &message {
                FromAgent::Clock { .. } => self.is_listening = true,
                FromAgent::Warning(text) => self.say(&printable(text)),
                FromAgent::Log(line) if line.is_detail => {
                    tracing::debug!(target: "agent", "{}", printable(&line.text))
                }
                FromAgent::Log(line) => {
                    tracing::info!(target: "agent", "{}", printable(&line.text))
                }
                FromAgent::Output { .. } => {
                    self.status_line.finish_and_clear();
                    self.pass_to_workload(&message)?;
                }
                FromAgent::StdinWanted => self.pass_to_workload(&message)?,
                FromAgent::BootTimeWanted { .. } => {
                    self.pass_to_workload(&message)?;
                    news.push(message);
                }
                _ => news.push(message),
            }
        }
        Ok(news)
    }

    fn pass_to_workload(&mut self, message: &FromAgent) -> Result<()> {
        Ok(self
            .workload
            .as_mut()
            .map_or(Ok(()), |workload| workload.receive(message))?)
    }

    /// Prints one of vmprof's own lines.
    pub fn say(&mut self, text: &str) {
        if !self.status_line.is_finished() && !self.status_line.is_hidden() {
            self.status_line.println(format!("vmprof: {text}"));
        } else if let Some(workload) = &mut self.workload {
            workload.say(text);
        }
    }

    pub fn send_job(&mut self) {
        self.unsent.extend(self.job.take());
    }

    pub fn has_input(&mut self) -> bool {
        let workload = self.workload.iter().filter(|_| self.is_listening);
        self.unsent.extend(workload.flat_map(Workload::pending));
        !self.unsent.is_empty()
    }

    /// Appends all that waits for the agent.
    pub fn take_input(&mut self, orders: Vec<ToAgent>, into: &mut Vec<u8>) {
        self.has_input();
        self.unsent
            .drain(..)
            .chain(orders)
            .for_each(|message| encode(&message, into));
    }

    /// Asks for the next piece of stdin, for a guest whose console reads it.
    pub fn request_typing(&mut self) -> Result<()> {
        self.pass_to_workload(&FromAgent::StdinWanted)
    }

    /// Appends what has been typed. A serial line has no way to say that the input has ended.
    pub fn take_typing(&mut self, into: &mut Vec<u8>) -> Result<()> {
        self.has_input();
        for message in std::mem::take(&mut self.unsent) {
            if let ToAgent::Stdin(bytes) = message {
                into.extend_from_slice(&bytes);
                self.request_typing()?;
            }
        }
        Ok(())
    }
}
