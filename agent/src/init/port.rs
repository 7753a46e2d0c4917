//! The virtio-console port that leads to the host.

use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use agent::protocol::{Decoder, FromAgent, Job, Origin, ToAgent, encode};
use anyhow::{Context, Result, bail};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::clock::{self, MILLISECOND};

const PORT_PATIENCE: Duration = Duration::from_secs(30);
/// Each write stops the vCPU, so reports that can wait are sent together.
const BATCH_DELAY_NS: u64 = 250 * MILLISECOND;
/// The most that the driver takes in one write.
const BATCH_BYTES: usize = 32 << 10;

pub struct Port {
    device: File,
    decoder: Decoder<ToAgent>,
    unsent: Vec<u8>,
    send_by: Option<u64>,
}

impl Port {
    pub fn open() -> Result<Self> {
        let device = clock::wait_for(PORT_PATIENCE, connected_device).context(
            "the guest's kernel found no virtio-console port; see `vmprof doctor --kernel`",
        )?;
        Ok(Self {
            device,
            decoder: Decoder::unlimited(),
            unsent: Vec::new(),
            send_by: None,
        })
    }

    /// Sends each log line from now on at once, so that the last one shows where the agent hangs.
    pub fn carry_logs(&self) -> Result<()> {
        let device = self.device.try_clone()?;
        logs::forward_to(move |line| {
            let mut message = Vec::new();
            encode(&FromAgent::Log(line), &mut message);
            // The next message meets the same failure, and reports it.
            let _ = write_all(&device, &message);
        });
        Ok(())
    }

    /// The host sends nothing else until it hears from us again.
    pub fn await_job(&mut self) -> Result<(Box<Job>, Origin)> {
        self.send(&FromAgent::Waiting)?;
        loop {
            self.wait()?;
            match self.receive()?.into_iter().next() {
                Some(ToAgent::Job(job, origin)) => return Ok((job, origin)),
                Some(_) => bail!("the host has sent no job"),
                None => {}
            }
        }
    }

    /// Sends a message now, after any that wait.
    pub fn send(&mut self, message: &FromAgent) -> Result<()> {
        encode(message, &mut self.unsent);
        self.flush()
    }

    /// Sends a message soon.
    pub fn queue(&mut self, message: &FromAgent) -> Result<()> {
        encode(message, &mut self.unsent);
        self.send_by
            .get_or_insert_with(|| clock::now() + BATCH_DELAY_NS);
        if self.unsent.len() >= BATCH_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    pub fn warn(&mut self, text: impl Into<String>) -> Result<()> {
        self.send(&FromAgent::Warning(text.into()))
    }

    /// When [`flush`](Self::flush) is due.
    pub fn deadline(&self) -> Option<u64> {
        self.send_by
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.send_by.take().is_some() {
            // A batch of stamped reports opens with the time, by which the host follows drift.
            let mut clock = Vec::new();
            encode(
                &FromAgent::Clock {
                    monotonic_ns: clock::now(),
                },
                &mut clock,
            );
            self.unsent.splice(..0, clock);
        }
        write_all(&self.device, &self.unsent)?;
        self.unsent.clear();
        Ok(())
    }

    /// Waits until there is something to [`receive`](Self::receive).
    pub fn wait(&self) -> Result<()> {
        poll(
            &mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)],
            PollTimeout::NONE,
        )?;
        Ok(())
    }

    /// The messages that have arrived whole.
    pub fn receive(&mut self) -> Result<Vec<ToAgent>> {
        let mut messages = Vec::new();
        // The driver hands over one page at a time.
        let mut piece = [0; 4096];
        loop {
            match self.device.read(&mut piece) {
                Ok(0) => bail!("the host has closed the port"),
                Ok(count) => self.decoder.push(&piece[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(messages),
                Err(error) => return Err(error).context("cannot read from the host"),
            }
            while let Some(message) = self.decoder.pop()? {
                messages.push(message);
            }
        }
    }
}

impl AsFd for Port {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.device.as_fd()
    }
}

fn write_all(mut device: &File, mut rest: &[u8]) -> Result<()> {
    while !rest.is_empty() {
        match device.write(rest) {
            Ok(count) => rest = &rest[count..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let writable = PollFd::new(device.as_fd(), PollFlags::POLLOUT);
                poll(&mut [writable], PollTimeout::NONE)?;
            }
            Err(error) => return Err(error).context("cannot write to the host"),
        }
    }
    Ok(())
}

/// Port 1 of whichever virtio device is the console, once the host has opened its end.
fn connected_device() -> Option<File> {
    let is_port = |name: &str| name.starts_with("vport") && name.ends_with("p1");
    let mut entries = fs::read_dir("/dev").ok()?.flatten();
    let path = entries
        .find(|entry| entry.file_name().to_str().is_some_and(is_port))?
        .path();
    let mut options = OpenOptions::new();
    let device = options
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
        .ok()?;
    clock::wait_for(PORT_PATIENCE, || {
        let mut state = [PollFd::new(device.as_fd(), PollFlags::POLLOUT)];
        poll(&mut state, PollTimeout::ZERO).ok()?;
        (state[0].revents() == Some(PollFlags::POLLOUT)).then_some(())
    })?;
    Some(device)
}
