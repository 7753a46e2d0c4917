//! What stands behind the guest's devices: each passes its requests on to the front end.

use std::collections::VecDeque;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex};

use vmm::virtio::{ChannelPeer, Disk, FuseServer};

use crate::link::Link;
use crate::lock;
use crate::orders::{Clock, StandingOrders};
use crate::protocol::{Blob, Call, Share};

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
        let mut unsent = lock(&self.unsent);
        if unsent.len() >= at_least {
            self.link.tell(Call::Console, &unsent);
            unsent.clear();
        }
    }
}

impl Write for ConsoleOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.unsent).extend_from_slice(bytes);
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
    pub share: Share,
}

impl FuseServer for HostFiles {
    fn handle(&mut self, request: &[u8], reply: &mut dyn FnMut(&[u8])) {
        let call = Call::Fuse {
            share: self.share,
            time_ns: self.clock.now_ns(),
        };
        // The file server states its errors in FUSE; a refusal means that the run is over.
        let _ = self.link.0.call(call, request, reply);
    }
}

pub struct HostDisk {
    pub link: Link,
    pub disk: usize,
}

impl Disk for HostDisk {
    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        // The device has checked the access against the disk's size.
        let mut reader = self.link.open(Blob::Disk(self.disk), u64::MAX);
        reader.seek(SeekFrom::Start(offset))?;
        reader.read_exact(into)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        Ok(self.link.0.call(
            Call::WriteDisk {
                disk: self.disk,
                offset,
            },
            bytes,
            &mut |_| {},
        )?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(self
            .link
            .0
            .call(Call::FlushDisk { disk: self.disk }, &[], &mut |_| {})?)
    }
}

/// The agent's port. Orders come back in the same call, so sampling starts or pauses before the
/// vCPU that asked for it runs on.
pub struct AgentPort {
    pub link: Link,
    pub clock: Clock,
    pub orders: Arc<StandingOrders>,
    pub for_agent: Vec<u8>,
}

impl ChannelPeer for AgentPort {
    fn receive(&mut self, bytes: &[u8]) {
        let call = Call::Agent {
            time_ns: self.clock.now_ns(),
            wants_input: self.for_agent.is_empty(),
        };
        let _ = self.link.0.call(call, bytes, &mut |answer| {
            if let Ok((orders, input)) = postcard::take_from_bytes(answer) {
                self.orders.update(orders);
                self.for_agent.extend_from_slice(input);
            }
        });
    }

    fn send(&mut self, to_guest: &mut VecDeque<u8>) {
        to_guest.extend(&self.for_agent);
        self.for_agent.clear();
    }
}
