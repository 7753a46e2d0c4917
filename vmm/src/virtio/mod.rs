//! Virtio devices over the MMIO transport. They need memory and an interrupt line, but no VM.

mod block;
mod channel;
mod doorbell;
mod fs;
mod net;
mod queues;
mod transport;

pub use block::{Block, BlockWorker, Disk};
pub use channel::{Channel, ChannelPeer};
pub use doorbell::Doorbell;
pub use fs::{FileSystem, FuseServer};
pub use net::{Frames, Net, NetWorker, Wire};
pub use queues::Queues;
pub use transport::{MmioDevice, Transport};

/// What tells one kind of device from another.
pub trait Device: Send + 'static {
    const TYPE: u32;
    const QUEUES: usize;
    /// A power of two. The default holds a FUSE request of 256 pages.
    const QUEUE_SIZE: u16 = 512;

    /// The device's own feature bits.
    fn features(&self) -> u64 {
        0
    }

    fn config_space(&self) -> Vec<u8>;

    /// That of a device with a thread of its own. A machine gives it the driver's notifications by
    /// ioeventfd, and takes the device's interrupts by irqfd.
    fn doorbell(&self) -> Option<&Doorbell> {
        None
    }

    /// The driver may have added buffers to `queue`. This runs on the vCPU that said so.
    fn notified(&mut self, queue: usize, queues: &mut Queues);
}
