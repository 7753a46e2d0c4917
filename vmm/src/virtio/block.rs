//! virtio-blk. A worker thread does the I/O, so that the guest runs on while it waits.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_F_FLUSH, VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_F_SIZE_MAX, VIRTIO_BLK_T_FLUSH,
    VIRTIO_BLK_T_IN, VIRTIO_BLK_T_OUT,
};
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;

use super::queues::{MAX_REQUEST_BYTES, Request};
use super::{Device, Queues, Transport};

const SECTOR_BYTES: u64 = 512;
// Their product keeps the driver's requests within `MAX_REQUEST_BYTES`.
const SEGMENT_BYTES: u32 = 16 << 10;
const SEGMENTS: u32 = 64;

const STATUS_OK: u8 = 0;
const STATUS_IO_ERROR: u8 = 1;
const STATUS_UNSUPPORTED: u8 = 2;

/// Storage behind a block device. Accesses are within its size.
pub trait Disk {
    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()>;
    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn flush(&mut self) -> io::Result<()>;
}

pub struct Block {
    bytes: u64,
    doorbell: Option<SyncSender<()>>,
}

/// The other half of a [`Block`].
pub struct BlockWorker {
    doorbell: Receiver<()>,
}

impl Block {
    pub fn new(bytes: u64) -> (Self, BlockWorker) {
        let (ring, doorbell) = sync_channel(1);
        (
            Self {
                bytes,
                doorbell: Some(ring),
            },
            BlockWorker { doorbell },
        )
    }
}

impl Transport<Block> {
    /// Sets the size. The guest is not told, so its driver must not have been loaded yet.
    pub fn set_size(&self, bytes: u64) {
        self.with(|block, _| block.bytes = bytes);
    }

    /// Makes the worker return once it has served what was asked for.
    pub fn unplug(&self) {
        self.with(|block, _| block.doorbell = None);
    }
}

impl Device for Block {
    const TYPE: u32 = VIRTIO_ID_BLOCK;
    const QUEUES: usize = 1;

    fn features(&self) -> u64 {
        1 << VIRTIO_BLK_F_FLUSH | 1 << VIRTIO_BLK_F_SEG_MAX | 1 << VIRTIO_BLK_F_SIZE_MAX
    }

    fn config_space(&self) -> Vec<u8> {
        let limits = [SEGMENT_BYTES, SEGMENTS].map(u32::to_le_bytes);
        let sectors = self.bytes / SECTOR_BYTES;
        [&sectors.to_le_bytes(), limits.as_flattened()].concat()
    }

    fn notified(&mut self, _queue: usize, _queues: &mut Queues) {
        if let Some(doorbell) = &self.doorbell {
            // A full channel means that the worker will look again anyway.
            let _ = doorbell.try_send(());
        }
    }
}

impl BlockWorker {
    /// Serves `device` from `disk` until it is unplugged.
    pub fn run(self, device: &Transport<Block>, disk: &mut impl Disk) {
        let (mut from_guest, mut answer) = (Vec::new(), Vec::new());
        while self.doorbell.recv().is_ok() {
            while let (Some(request), size) =
                device.with(|block, queues| (queues.pop(0), block.bytes))
            {
                let written = Self::serve(&request, size, disk, &mut from_guest, &mut answer);
                device.with(|_, queues| queues.complete(0, &request, written.unwrap_or(0)));
            }
        }
    }

    /// Returns nothing for a request too malformed to carry a status.
    fn serve(
        request: &Request,
        disk_bytes: u64,
        disk: &mut impl Disk,
        from_guest: &mut Vec<u8>,
        answer: &mut Vec<u8>,
    ) -> Option<usize> {
        request.read(from_guest)?;
        let (kind, rest) = from_guest.split_first_chunk()?;
        let (sector, payload) = rest.get(4..)?.split_first_chunk()?;
        answer.clear();
        answer.resize(
            Some(request.room()).filter(|&room| room <= MAX_REQUEST_BYTES)?,
            0,
        );
        let (status, data) = answer.split_last_mut()?;

        let offset_for = |length: usize| {
            let offset = u64::from_le_bytes(*sector).checked_mul(SECTOR_BYTES);
            let fits = |offset: &u64| offset.saturating_add(length as u64) <= disk_bytes;
            offset
                .filter(fits)
                .ok_or(io::Error::from(io::ErrorKind::InvalidInput))
        };
        let status_of = |result: io::Result<()>| result.map_or(STATUS_IO_ERROR, |()| STATUS_OK);
        *status = match u32::from_le_bytes(*kind) {
            VIRTIO_BLK_T_IN => status_of(offset_for(data.len()).and_then(|at| disk.read(at, data))),
            VIRTIO_BLK_T_OUT => {
                status_of(offset_for(payload.len()).and_then(|at| disk.write(at, payload)))
            }
            VIRTIO_BLK_T_FLUSH => status_of(disk.flush()),
            _ => STATUS_UNSUPPORTED,
        };
        Some(request.write(answer))
    }
}
