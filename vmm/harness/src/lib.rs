//! A virtio driver over plain memory, and stand-ins for what is behind the devices.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use virtio_bindings::virtio_mmio::*;
use vmm::virtio::{
    Block, Channel, ChannelPeer, Device, Disk, FileSystem, FuseServer, MmioDevice, Transport,
};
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

/// Answers everything with its own bytes.
#[derive(Default)]
pub struct Echo(Vec<u8>);

impl FuseServer for Echo {
    fn handle(&mut self, request: &[u8], reply: &mut dyn FnMut(&[u8])) {
        reply(request);
    }
}

impl ChannelPeer for Echo {
    fn receive(&mut self, bytes: &[u8]) {
        self.0 = bytes.to_vec();
    }

    fn send(&mut self, to_guest: &mut VecDeque<u8>) {
        to_guest.extend(self.0.drain(..));
    }
}

/// Panics on any access outside it.
pub struct RamDisk(pub Vec<u8>);

impl Disk for RamDisk {
    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        into.copy_from_slice(&self.0[usize::try_from(offset).unwrap()..][..into.len()]);
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0[usize::try_from(offset).unwrap()..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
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

    fn store(&self, address: u32, bytes: &[u8]) {
        self.ram.write(address.into(), bytes).unwrap();
    }

    /// Offers `bytes` and `room` as the queue's first request, without telling the device.
    pub fn offer(&self, queue: u32, bytes: &[u8], room: u32) {
        let page = queue << 12;
        let descriptor = |address: u32, length: u32, flags: u16| {
            let parts = [&u64::from(address).to_le_bytes()[..], &length.to_le_bytes()];
            [
                &parts.concat()[..],
                &flags.to_le_bytes(),
                &1u16.to_le_bytes(),
            ]
            .concat()
        };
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
    fn misbehave(&self, script: &[u8]) {
        let queues = u32::try_from(D::QUEUES).unwrap();
        (0..queues).for_each(|queue| self.offer(queue, &[0; 16], 513));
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

/// Serves what `drive` submits to a disk, and returns the driver.
pub fn with_disk(disk: &mut RamDisk, drive: impl FnOnce(&Driver<Block>)) -> Driver<Block> {
    let (block, worker) = Block::new(disk.0.len() as u64);
    let driver = Driver::new(block);
    drive(&driver);
    driver.transport.unplug();
    worker.run(&driver.transport, disk);
    driver
}

/// Runs one hostile script against every device, none of which may panic or hang.
pub fn abuse_devices(script: &[u8]) {
    Driver::new(FileSystem::new("tag", Echo::default())).misbehave(script);
    Driver::new(Channel::new(Echo::default())).misbehave(script);
    with_disk(&mut RamDisk(vec![0; 4096]), |driver| {
        driver.misbehave(script)
    });
}
