//! A device's virtqueues, and the requests in them.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use virtio_bindings::virtio_ring::VRING_AVAIL_F_NO_INTERRUPT;
use virtio_queue::{DescriptorChain, Queue, QueueT};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use crate::memory::GuestRam;

/// No driver comes near this, and it bounds what a guest can make us allocate.
pub(super) const MAX_REQUEST_BYTES: usize = 2 << 20;

const USED_HEADER_BYTES: u64 = 4;
const USED_ENTRY_BYTES: u64 = 8;

/// One descriptor chain: bytes from the driver, then room for the device's answer.
pub(super) struct Request(DescriptorChain<Arc<GuestMemoryMmap>>);

impl Request {
    /// Replaces `into` with the driver's bytes, unless they are too many or not in RAM.
    pub fn read(&self, into: &mut Vec<u8>) -> Option<()> {
        into.clear();
        self.append_to(into, 0, MAX_REQUEST_BYTES).map(drop)
    }

    /// Appends the driver's bytes from `start` on, if they are at most `limit` and in RAM. Returns
    /// how many they are.
    pub fn append_to(&self, bytes: &mut Vec<u8>, start: usize, limit: usize) -> Option<usize> {
        let mut reader = self.0.clone().reader::<()>(self.0.memory()).ok()?;
        if start > 0 {
            reader = reader.split_at(start).ok()?;
        }
        let (before, length) = (bytes.len(), reader.available_bytes());
        (length <= limit).then(|| bytes.resize(before + length, 0))?;
        let read = reader.read_exact(&mut bytes[before..]);
        read.map(|()| length)
            .map_err(|_| bytes.truncate(before))
            .ok()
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
        self.write_parts(&[answer])
    }

    pub fn write_parts(&self, parts: &[&[u8]]) -> usize {
        let writer = self.0.clone().writer::<()>(self.0.memory());
        writer.map_or(0, |mut writer| {
            (parts.iter().map(|part| writer.write(part).unwrap_or(0))).sum()
        })
    }
}

pub struct Queues {
    ram: GuestRam,
    queues: Vec<Queue>,
    /// Those that the driver has accepted. Until it chooses, all that are on offer.
    pub(super) features: u64,
    /// The driver has begun to set the device up, and has not finished or has been refused.
    pub(super) is_on_hold: bool,
    interrupt_due: bool,
}

impl Queues {
    pub(super) fn new(ram: GuestRam, count: usize, size: u16, features: u64) -> Self {
        let queues = (0..count).filter_map(|_| Queue::new(size).ok()).collect();
        Self {
            ram,
            queues,
            features,
            is_on_hold: false,
            interrupt_due: false,
        }
    }

    pub fn has_feature(&self, bit: u32) -> bool {
        self.features.checked_shr(bit).is_some_and(|it| it & 1 == 1)
    }

    pub(super) fn size(&self, queue: usize) -> u16 {
        self.queues.get(queue).map_or(0, Queue::size)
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
            .filter(|queue| !self.is_on_hold && queue.is_valid(&*self.ram.regions))?;
        queue
            .pop_descriptor_chain(self.ram.regions.clone())
            .map(Request)
    }

    /// Undoes the last `count` pops.
    pub(super) fn put_back(&mut self, queue: usize, count: u16) {
        if let Some(queue) = self.queues.get_mut(queue) {
            queue.set_next_avail(queue.next_avail().wrapping_sub(count));
        }
    }

    /// Has the driver notify the device of new buffers only while `work` finds too few, which it
    /// tells by returning `false`.
    pub(super) fn work_off(
        &mut self,
        queue: usize,
        mut work: impl FnMut(&mut Self) -> bool,
    ) -> bool {
        let has_found = work(self) || {
            self.ask_for_notifications(queue, true);
            // A buffer that came just before that brought none.
            work(self)
        };
        if has_found {
            self.ask_for_notifications(queue, false);
        }
        has_found
    }

    fn ask_for_notifications(&mut self, queue: usize, is_wanted: bool) {
        let ram = &*self.ram.regions;
        // A ring that is not in RAM has no buffers to miss.
        let _ = match self.queues.get_mut(queue).filter(|queue| queue.ready()) {
            Some(queue) if is_wanted => queue.enable_notification(ram).map(drop),
            Some(queue) => queue.disable_notification(ram),
            None => Ok(()),
        };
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
            // The driver clears its flag, and then looks at the ring.
            fence(Ordering::SeqCst);
            let flags = GuestAddress(queue.avail_ring());
            let flags = self.ram.regions.load::<u16>(flags, Ordering::Relaxed);
            let is_wanted = |flags| u32::from(flags) & VRING_AVAIL_F_NO_INTERRUPT == 0;
            self.interrupt_due |= added.is_ok() && flags.is_ok_and(is_wanted);
        }
    }

    /// Completes requests, each with how much was written, so that the driver sees all or none.
    pub(super) fn complete_together(&mut self, queue: usize, requests: &[(Request, usize)]) {
        let (Some(((last, written), others)), Some(ring)) =
            (requests.split_last(), self.queues.get_mut(queue))
        else {
            return;
        };
        // `add_used` would show the driver each at once.
        for (request, written) in others {
            let slot = u64::from(ring.next_used() % ring.size());
            let offset = USED_HEADER_BYTES + slot * USED_ENTRY_BYTES;
            let entry = u64::from(request.0.head_index()) | (*written as u64) << 32;
            let _ = (self.ram).write(ring.used_ring().wrapping_add(offset), &entry.to_le_bytes());
            ring.set_next_used(ring.next_used().wrapping_add(1));
        }
        self.complete(queue, last, *written);
    }

    pub(super) fn take_interrupt(&mut self) -> bool {
        std::mem::take(&mut self.interrupt_due)
    }
}
