//! A virtio driver over plain memory, and stand-ins for what is behind the devices.

mod driver;
mod net;

use std::collections::VecDeque;
use std::io;

use vmm::virtio::{Block, Channel, ChannelPeer, Disk, FileSystem, FuseServer};

pub use driver::{Driver, Pulses};
pub use net::{Mirror, NET_MTU, abuse_net, with_net};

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

/// Serves what `drive` submits to a disk, and returns the driver.
pub fn with_disk(disk: &mut RamDisk, drive: impl FnOnce(&Driver<Block>)) -> Driver<Block> {
    let (block, worker) = Block::new(disk.0.len() as u64);
    let driver = Driver::new(block);
    drive(&driver);
    driver.transport.unplug();
    worker.run(&driver.transport, disk);
    driver
}

/// Runs one hostile script against every device but the network's, none of which may panic or hang.
pub fn abuse_devices(script: &[u8]) {
    Driver::new(FileSystem::new("tag", Echo::default())).misbehave(script);
    Driver::new(Channel::new(Echo::default())).misbehave(script);
    with_disk(&mut RamDisk(vec![0; 4096]), |driver| {
        driver.misbehave(script)
    });
}
