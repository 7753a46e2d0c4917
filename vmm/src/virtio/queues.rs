//! A device's virtqueues, and the requests in them.

use std::io::{Read, Write};
use std::sync::Arc;

use virtio_queue::{DescriptorChain, Queue, QueueT};
use vm_memory::GuestMemoryMmap;

use crate::memory::GuestRam;

/// No driver comes near this, and it bounds what a guest can make us allocate.
pub(super) const MAX_REQUEST_BYTES: usize = 2 << 20;

/// One descriptor chain: bytes from the driver, then room for the device's answer.
pub(super) struct Request(DescriptorChain<Arc<GuestMemoryMmap>>);

impl Request {
    /// Replaces `into` with the driver's bytes, unless they are too many or not in RAM.
    pub fn read(&self, into: &mut Vec<u8>) -> Option<()> {
        let mut reader = self.0.clone().reader::<()>(self.0.memory()).ok()?;
        let length = reader.available_bytes();
        (length <= MAX_REQUEST_BYTES).then(|| into.resize(length, 0))?;
        reader.read_exact(into).ok()
    }

    pub fn room(&self) -> usize {
        self.0
            .clone()
            .writable()
            .map(|descriptor| descriptor.len() as usize)
            .sum()
    }

    /// Stores as much of `answer` as fits, and returns how much that is.
    pub fn write(&self, answer: &[u8]) -> usize {
        let writer = self.0.clone().writer::<()>(self.0.memory());
        writer
            .ok()
            .and_then(|mut writer| writer.write(answer).ok())
            .unwrap_or(0)
    }
}

pub struct Queues {
    ram: GuestRam,
    queues: Vec<Queue>,
    interrupt_due: bool,
}

impl Queues {
    pub(super) fn new(ram: GuestRam, count: usize, size: u16) -> Self {
        let queues = (0..count).filter_map(|_| Queue::new(size).ok()).collect();
        Self {
            ram,
            queues,
            interrupt_due: false,
        }
    }

    pub(super) fn get_mut(&mut self, queue: usize) -> Option<&mut Queue> {
        self.queues.get_mut(queue)
    }

    pub(super) fn reset(&mut self) {
        self.queues.iter_mut().for_each(Queue::reset);
    }

    pub(super) fn pop(&mut self, queue: usize) -> Option<Request> {
        let queue = self
            .queues
            .get_mut(queue)
            .filter(|queue| queue.is_valid(&*self.ram.regions))?;
        queue
            .pop_descriptor_chain(self.ram.regions.clone())
            .map(Request)
    }

    /// Answers at most a ringful, so that a guest that keeps adding cannot hold the thread.
    pub(super) fn serve(&mut self, queue: usize, mut answer: impl FnMut(&Request) -> usize) {
        for _ in 0..self.queues.get(queue).map_or(0, Queue::max_size) {
            let Some(request) = self.pop(queue) else {
                break;
            };
            let written = answer(&request);
            self.complete(queue, &request, written);
        }
    }

    pub(super) fn complete(&mut self, queue: usize, request: &Request, written: usize) {
        if let Some(queue) = self.queues.get_mut(queue).filter(|queue| queue.ready()) {
            let written = u32::try_from(written).unwrap_or(u32::MAX);
            let added = queue.add_used(&*self.ram.regions, request.0.head_index(), written);
            self.interrupt_due |= added.is_ok();
        }
    }

    pub(super) fn take_interrupt(&mut self) -> bool {
        std::mem::take(&mut self.interrupt_due)
    }
}
