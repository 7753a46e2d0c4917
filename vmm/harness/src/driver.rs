//! A virtio driver over plain memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use virtio_bindings::virtio_config::{VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_CONFIG_S_FEATURES_OK};
use virtio_bindings::virtio_mmio::*;
use vmm::virtio::{Device, MmioDevice, Transport};
use vmm::{GuestRam, InterruptLine};

const QUEUE_SIZE: u16 = 8;
/// Each queue has a page: descriptors, then the two rings, then one buffer of each kind.
const AVAILABLE: u32 = 0x100;
const USED: u32 = 0x200;
const READABLE: u32 = 0x400;
const WRITABLE: u32 = 0x800;
const NEXT: u16 = 1;
const WRITE: u16 = 2;

#[derive(Clone, Default)]
pub struct Pulses(pub Arc<AtomicUsize>);

impl InterruptLine for Pulses {
    fn pulse(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn descriptor(address: u32, length: u32, flags: u16) -> Vec<u8> {
    let (address, next) = (u64::from(address).to_le_bytes(), 1u16.to_le_bytes());
    [
        &address[..],
        &length.to_le_bytes(),
        &flags.to_le_bytes(),
        &next,
    ]
    .concat()
}

pub struct Driver<D> {
    pub transport: Transport<D>,
    pub pulses: Pulses,
    pub ram: GuestRam,
}

impl<D: Device> Driver<D> {
    pub fn new(device: D) -> Self {
        let (ram, pulses) = (GuestRam::new(1).unwrap(), Pulses::default());
        let transport = Transport::new(device, &ram, Box::new(pulses.clone()));
        let driver = Self {
            transport,
            pulses,
            ram,
        };
        for queue in (0..).take(D::QUEUES) {
            driver.set(VIRTIO_MMIO_QUEUE_SEL, queue);
            driver.set(VIRTIO_MMIO_QUEUE_NUM, QUEUE_SIZE.into());
            driver.set(VIRTIO_MMIO_QUEUE_DESC_LOW, queue << 12);
            driver.set(VIRTIO_MMIO_QUEUE_AVAIL_LOW, queue << 12 | AVAILABLE);
            driver.set(VIRTIO_MMIO_QUEUE_USED_LOW, queue << 12 | USED);
            driver.set(VIRTIO_MMIO_QUEUE_READY, 1);
        }
        driver
    }

    pub fn set(&self, register: u32, value: u32) {
        self.transport.write(register, &value.to_le_bytes());
    }

    /// Accepts `features`, and says whether the device has agreed.
    pub fn negotiate(&self, features: u64) -> bool {
        for (half, bits) in (0..).zip(features.to_le_bytes().chunks(4)) {
            self.set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
            self.transport.write(VIRTIO_MMIO_DRIVER_FEATURES, bits);
        }
        self.set(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK);
        let mut status = [0; 4];
        self.transport.read(VIRTIO_MMIO_STATUS, &mut status);
        let status = u32::from_le_bytes(status);
        self.set(VIRTIO_MMIO_STATUS, status | VIRTIO_CONFIG_S_DRIVER_OK);
        status == VIRTIO_CONFIG_S_FEATURES_OK
    }

    /// Sets the flag that asks for no interrupts.
    pub fn mute(&self, queue: u32) {
        self.store(queue << 12 | AVAILABLE, &[1]);
    }

    /// Offers buffers of these sizes as the queue's first requests. Each has 256 bytes to itself.
    pub fn offer_buffers(&self, queue: u32, sizes: &[u32]) {
        let page = queue << 12;
        for (index, &size) in (0_u8..).zip(sizes) {
            let at = u32::from(index);
            let buffer = descriptor(page | WRITABLE | at << 8, size, WRITE);
            self.store(page + 16 * at, &buffer);
            self.store((page | AVAILABLE) + 4 + 2 * at, &[index, 0]);
            self.store(page | AVAILABLE, &[0, 0, index + 1, 0]);
        }
    }

    /// What the device has written to each of those that it has used.
    pub fn used_buffers(&self, queue: u32) -> Vec<Vec<u8>> {
        let (page, used) = (u64::from(queue << 12), u64::from(queue << 12 | USED));
        let count = self.ram.read_u64(used).unwrap() >> 16 & 0xffff;
        let buffer = |slot| {
            let entry = self.ram.read_u64(used + 4 + 8 * slot).unwrap();
            let mut bytes = vec![0; usize::try_from(entry >> 32).unwrap()];
            let address = page | u64::from(WRITABLE) | (entry & 0xff) << 8;
            self.ram.read(address, &mut bytes).map(|()| bytes).unwrap()
        };
        (0..count).map(buffer).collect()
    }

    fn store(&self, address: u32, bytes: &[u8]) {
        self.ram.write(address.into(), bytes).unwrap();
    }

    /// Offers `bytes` and `room` as the queue's first request, without telling the device.
    pub fn offer(&self, queue: u32, bytes: &[u8], room: u32) {
        let page = queue << 12;
        self.store(page | READABLE, bytes);
        self.store(
            page,
            &descriptor(page | READABLE, bytes.len().try_into().unwrap(), NEXT),
        );
        self.store(page + 16, &descriptor(page | WRITABLE, room, WRITE));
        self.store(page | AVAILABLE, &[0, 0, 1, 0, 0, 0]);
    }

    pub fn submit(&self, queue: u32, bytes: &[u8], room: u32) {
        self.offer(queue, bytes, room);
        self.set(VIRTIO_MMIO_QUEUE_NOTIFY, queue);
    }

    /// What the device wrote in answer to the queue's first request.
    pub fn answer(&self, queue: u32) -> Vec<u8> {
        let page = u64::from(queue << 12);
        let length = self.ram.read_u64(page + u64::from(USED) + 4).unwrap() >> 32;
        let mut bytes = vec![0; usize::try_from(length).unwrap()];
        self.ram
            .read(page + u64::from(WRITABLE), &mut bytes)
            .unwrap();
        bytes
    }

    /// Starts from sound requests, then damages memory and registers as `script` says.
    pub(crate) fn misbehave(&self, script: &[u8]) {
        (0..)
            .take(D::QUEUES)
            .for_each(|queue| self.offer(queue, &[0; 16], 513));
        self.damage(script);
    }

    pub(crate) fn damage(&self, script: &[u8]) {
        let queues = u32::try_from(D::QUEUES).unwrap();
        for step in script.chunks_exact(8) {
            let (place, value) = (u32::from(step[1]), &step[4..]);
            let queue = u32::from(step[2]) % queues;
            match step[0] % 8 {
                0 => self.transport.write(place * 4 % 0x140, value),
                1 => self.transport.read(
                    place + u32::from(step[3]),
                    &mut [0; 8][..place as usize % 9],
                ),
                2 => self.set(VIRTIO_MMIO_QUEUE_NOTIFY, queue),
                3 => self.store(queue << 12 | AVAILABLE | (place % 8), &value[..1]),
                4 => self.store(queue << 12 | READABLE | (place % 16), value),
                _ => self.store(
                    queue << 12 | (place % 48),
                    &value[..usize::from(step[3] % 5)],
                ),
            }
        }
        (0..=queues).for_each(|queue| self.set(VIRTIO_MMIO_QUEUE_NOTIFY, queue));
    }
}
