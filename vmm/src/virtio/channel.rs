//! A byte stream to a program in the guest: port 1 of a multiport virtio console.
//!
//! Port 0 would be a terminal. Port 1 is a plain character device, `/dev/vportNp1`.

use std::collections::VecDeque;

use virtio_bindings::virtio_ids::VIRTIO_ID_CONSOLE;

use super::{Device, Queues, Transport};

const F_MULTIPORT: u32 = 1;
const PORT: u32 = 1;

const CONTROL_TO_GUEST: usize = 2;
const CONTROL_FROM_GUEST: usize = 3;
const PORT_TO_GUEST: usize = 4;
const PORT_FROM_GUEST: usize = 5;

const DEVICE_READY: u16 = 0;
const DEVICE_ADD: u16 = 1;
const PORT_READY: u16 = 3;
const PORT_OPEN: u16 = 6;

/// While this much waits for the guest to read it, the peer is not asked for more.
const BACKLOG_LIMIT: usize = 4 << 20;

/// The host's end of the stream.
pub trait ChannelPeer: Send + 'static {
    /// Takes bytes from the guest.
    fn receive(&mut self, bytes: &[u8]);
    /// Appends bytes for the guest.
    fn send(&mut self, to_guest: &mut VecDeque<u8>);
}

pub struct Channel<P> {
    peer: P,
    to_guest: VecDeque<u8>,
    next_control: Option<u16>,
    buffer: Vec<u8>,
}

impl<P: ChannelPeer> Channel<P> {
    pub fn new(peer: P) -> Self {
        Self {
            peer,
            to_guest: VecDeque::new(),
            next_control: None,
            buffer: Vec::new(),
        }
    }

    fn deliver(&mut self, queues: &mut Queues) {
        if !queues.has_feature(F_MULTIPORT) {
            return;
        }
        if let Some(event) = self.next_control
            && let Some(request) = queues.pop(CONTROL_TO_GUEST)
        {
            let message = [
                &PORT.to_le_bytes()[..],
                &event.to_le_bytes(),
                &1u16.to_le_bytes(),
            ];
            queues.complete(CONTROL_TO_GUEST, &request, request.write(&message.concat()));
            self.next_control = None;
        }
        if self.to_guest.len() < BACKLOG_LIMIT {
            self.peer.send(&mut self.to_guest);
        }
        while !self.to_guest.is_empty()
            && let Some(request) = queues.pop(PORT_TO_GUEST)
        {
            let written = request.write(self.to_guest.as_slices().0);
            queues.complete(PORT_TO_GUEST, &request, written);
            self.to_guest.drain(..written);
            if written == 0 {
                break;
            }
        }
    }
}

impl<P: ChannelPeer> Transport<Channel<P>> {
    /// Works on the peer, then delivers what it has to send.
    pub fn with_peer<T>(&self, work: impl FnOnce(&mut P) -> T) -> T {
        self.with(|channel, queues| {
            let result = work(&mut channel.peer);
            channel.deliver(queues);
            result
        })
    }
}

impl<P: ChannelPeer> Device for Channel<P> {
    const TYPE: u32 = VIRTIO_ID_CONSOLE;
    const QUEUES: usize = 6;
    // Linux fills the receive queues while it boots, at one exit for each buffer.
    const QUEUE_SIZE: u16 = 32;

    fn features(&self) -> u64 {
        1 << F_MULTIPORT
    }

    fn config_space(&self) -> Vec<u8> {
        // Columns and rows, then the number of ports.
        [0, PORT + 1].map(u32::to_le_bytes).concat()
    }

    fn notified(&mut self, queue: usize, queues: &mut Queues) {
        match queue {
            // Without it there is only port 0.
            _ if !queues.has_feature(F_MULTIPORT) => {}
            CONTROL_FROM_GUEST => queues.serve(queue, |request| {
                if request.read(&mut self.buffer).is_some()
                    && let [_, _, _, _, low, high, ..] = self.buffer[..]
                {
                    match u16::from_le_bytes([low, high]) {
                        DEVICE_READY => self.next_control = Some(DEVICE_ADD),
                        PORT_READY => self.next_control = Some(PORT_OPEN),
                        _ => {}
                    }
                }
                0
            }),
            PORT_FROM_GUEST => queues.serve(queue, |request| {
                if request.read(&mut self.buffer).is_some() {
                    self.peer.receive(&self.buffer);
                }
                0
            }),
            _ => {}
        }
        self.deliver(queues);
    }
}
