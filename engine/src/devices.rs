//! What stands behind the guest's devices: each passes its requests on to the front end.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use protocol::{CHUNK_BYTES, Link, calls};
use vmm::virtio::{ChannelPeer, Disk, Frames, FuseServer, Wire};

use crate::guest::Clock;
use crate::orders::StandingOrders;
use crate::threads::ThreadCounter;

/// Gathers the console's output, which comes a byte at a time.
#[derive(Clone)]
pub struct ConsoleOutput {
    link: Link,
    unsent: Arc<Mutex<Vec<u8>>>,
}

impl ConsoleOutput {
    const BATCH_BYTES: usize = 4096;

    pub fn new(link: Link) -> Self {
        Self {
            link,
            unsent: Arc::default(),
        }
    }

    /// Sends what has gathered, if it is `at_least` bytes.
    pub fn send(&self, at_least: usize) {
        let mut unsent = self.unsent.lock();
        if unsent.len() >= at_least {
            self.link.tell(calls::Console { output: &unsent });
            unsent.clear();
        }
    }
}

impl Write for ConsoleOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unsent.lock().extend_from_slice(bytes);
        self.send(Self::BATCH_BYTES);
        Ok(bytes.len())
    }

    /// The UART flushes after each byte, so this waits for the next poll.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct HostFiles {
    pub link: Link,
    pub clock: Clock,
    pub share: usize,
}

impl FuseServer for HostFiles {
    fn handle(&mut self, request: &[u8], reply: &mut dyn FnMut(&[u8])) {
        let call = calls::Fuse {
            share: self.share,
            request,
            time_ns: self.clock.now_ns(),
        };
        // The file server states its errors in FUSE; a refusal means that the run is over.
        let _ = self.link.borrow_reply(call, |answer| reply(&answer.0));
    }
}

pub struct HostDisk {
    pub link: Link,
    pub disk: usize,
}

impl Disk for HostDisk {
    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        for (offset, chunk) in (offset..)
            .step_by(CHUNK_BYTES)
            .zip(into.chunks_mut(CHUNK_BYTES))
        {
            let (disk, length) = (self.disk, chunk.len());
            let call = calls::ReadDisk {
                disk,
                offset,
                length,
            };
            let read = self.link.borrow_reply(call, |reply| {
                reply.map(|bytes| chunk.copy_from_slice(&bytes.0))
            });
            read?.map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let call = calls::WriteDisk {
            disk: self.disk,
            offset,
            bytes,
        };
        self.link.ask(call)?.map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        let call = calls::FlushDisk { disk: self.disk };
        self.link.ask(call)?.map_err(io::Error::other)
    }
}

pub struct HostNetwork {
    pub link: Link,
    pub bell: File,
}

impl Wire for HostNetwork {
    fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    fn answer_bell(&mut self) -> io::Result<()> {
        match self.bell.read(&mut [0; 64])? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    fn exchange(&mut self, from_guest: &Frames, mut to_guest: Option<&mut Frames>) -> bool {
        let call = calls::ExchangeFrames {
            lengths: from_guest.lengths.clone(),
            has_room: to_guest.is_some(),
            bytes: &from_guest.bytes,
        };
        let has_more = self.link.borrow_reply(call, |reply| {
            if let Some(to_guest) = &mut to_guest {
                to_guest.lengths = reply.lengths;
                to_guest.bytes.extend_from_slice(&reply.bytes.0);
            }
            reply.has_more
        });
        has_more.unwrap_or(false)
    }
}

/// The agent's port. Orders come back in the same call, so sampling starts or pauses before the
/// vCPU that asked for it runs on.
pub struct AgentPort {
    pub link: Link,
    pub clock: Clock,
    pub orders: Arc<StandingOrders>,
    pub threads: Arc<OnceLock<Option<Mutex<ThreadCounter>>>>,
    pub for_agent: Vec<u8>,
}

impl ChannelPeer for AgentPort {
    fn receive(&mut self, bytes: &[u8]) {
        let threads = self.threads.get().and_then(Option::as_ref);
        let call = calls::Agent {
            work: threads.map(|it| it.lock().take()),
            time_ns: self.clock.now_ns(),
            wants_input: self.for_agent.is_empty(),
            bytes,
        };
        let _ = self.link.borrow_reply(call, |(orders, input)| {
            self.orders.update(orders);
            self.for_agent.extend_from_slice(&input.0);
        });
    }

    fn send(&mut self, to_guest: &mut VecDeque<u8>) {
        to_guest.extend(&self.for_agent);
        self.for_agent.clear();
    }
}
