//! virtio-blk. A worker thread does the I/O, so that the guest runs on while it waits.

use std::io;

use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_F_FLUSH, VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_F_SIZE_MAX, VIRTIO_BLK_T_FLUSH,
    VIRTIO_BLK_T_IN, VIRTIO_BLK_T_OUT,
};
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;

use super::queues::{MAX_REQUEST_BYTES, Request};
use super::{Device, Doorbell, Queues, Transport};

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
    doorbell: Doorbell,
}

/// The other half of a [`Block`].
pub struct BlockWorker {
    doorbell: Doorbell,
}

impl Block {
    pub fn new(bytes: u64) -> (Self, BlockWorker) {
        let doorbell = Doorbell::new();
        let worker = BlockWorker {
            doorbell: doorbell.clone(),
        };
        (Self { bytes, doorbell }, worker)
    }
}

impl Transport<Block> {
    /// Sets the size. The guest is not told, so its driver must not have been loaded yet.
    pub fn set_size(&self, bytes: u64) {
        self.with(|block, _| block.bytes = bytes);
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

    fn doorbell(&self) -> Option<&Doorbell> {
        Some(&self.doorbell)
    }

    fn notified(&mut self, _queue: usize, _queues: &mut Queues) {
        self.doorbell.ring();
    }
}

/// What a request is served by.
#[derive(Clone, Copy)]
struct Terms {
    disk_bytes: u64,
    /// A driver that cannot ask for a flush may take each write to be on the disk.
    writes_through: bool,
}

impl BlockWorker {
    /// Serves `device` from `disk` until it is unplugged.
    pub fn run(self, device: &Transport<Block>, disk: &mut impl Disk) {
        let (mut from_guest, mut answer) = (Vec::new(), Vec::new());
        let next = |block: &mut Block, queues: &mut Queues| {
            let terms = Terms {
                disk_bytes: block.bytes,
                writes_through: !queues.has_feature(VIRTIO_BLK_F_FLUSH),
            };
            Some((queues.pop(0)?, terms))
        };
        loop {
            let is_last = self.doorbell.is_unplugged();
            while let Some((request, terms)) = device.with(next) {
                let written = Self::serve(&request, terms, disk, &mut from_guest, &mut answer);
                device.with(|_, queues| queues.complete(0, &request, written.unwrap_or(0)));
            }
            if is_last {
                return;
            }
            self.doorbell.wait(None);
        }
    }

    /// Returns nothing for a request too malformed to carry a status.
    fn serve(
        request: &Request,
        terms: Terms,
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
            let fits = |offset: &u64| offset.saturating_add(length as u64) <= terms.disk_bytes;
            offset
                .filter(fits)
                .ok_or(io::Error::from(io::ErrorKind::InvalidInput))
        };
        let status_of = |result: io::Result<()>| result.map_or(STATUS_IO_ERROR, |()| STATUS_OK);
        *status = match u32::from_le_bytes(*kind) {
            VIRTIO_BLK_T_IN => status_of(offset_for(data.len()).and_then(|at| disk.read(at, data))),
            VIRTIO_BLK_T_OUT => {
                let written = offset_for(payload.len()).and_then(|at| disk.write(at, payload));
                status_of(match written {
                    Ok(()) if terms.writes_through => disk.flush(),
                    written => written,
                })
            }
            VIRTIO_BLK_T_FLUSH => status_of(disk.flush()),
            _ => STATUS_UNSUPPORTED,
        };
        Some(request.write(answer))
    }
}
