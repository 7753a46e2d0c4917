//! virtio-net. A worker thread moves frames in batches, and drops none for want of a buffer.

use std::os::fd::BorrowedFd;

use virtio_bindings::virtio_ids::VIRTIO_ID_NET;
use virtio_bindings::virtio_net::{
    VIRTIO_NET_F_CSUM, VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_F_MAC, VIRTIO_NET_F_MRG_RXBUF,
    VIRTIO_NET_F_MTU, VIRTIO_NET_HDR_F_DATA_VALID,
};

use super::queues::Request;
use super::{Device, Doorbell, Queues, Transport};

const RECEIVE: usize = 0;
const TRANSMIT: usize = 1;
/// `struct virtio_net_hdr_v1`, which comes before each frame.
const HEADER_BYTES: usize = 12;
const ETHERNET_HEADER_BYTES: usize = 14;
/// A batch from the guest is passed on once it is this large.
const BATCH_BYTES: usize = 1 << 20;

/// Ethernet frames, end to end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frames {
    pub lengths: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Frames {
    fn clear(&mut self) {
        self.lengths.clear();
        self.bytes.clear();
    }
}

/// What the device is plugged into.
pub trait Wire {
    /// Can be read once frames wait for the guest, unless the last exchange said that they do.
    fn bell(&self) -> BorrowedFd<'_>;

    /// Reads the bell. An error means that it will never ring again.
    fn answer_bell(&mut self) -> std::io::Result<()>;

    /// Takes the guest's frames, whose TCP and UDP checksums may be unfinished. Fills `to_guest`
    /// with frames whose checksums are right, and says whether more wait.
    fn exchange(&mut self, from_guest: &Frames, to_guest: Option<&mut Frames>) -> bool;
}

pub struct Net {
    address: [u8; 6],
    mtu: u16,
    doorbell: Doorbell,
}

/// The other half of a [`Net`].
pub struct NetWorker {
    doorbell: Doorbell,
    max_frame_bytes: usize,
    from_guest: Frames,
    to_guest: Frames,
    /// How many of those frames the guest has, and their bytes.
    delivered: (usize, usize),
    buffers: Vec<(Request, usize)>,
}

impl Net {
    pub fn new(address: [u8; 6], mtu: u16) -> (Self, NetWorker) {
        let doorbell = Doorbell::new();
        let worker = NetWorker {
            doorbell: doorbell.clone(),
            max_frame_bytes: ETHERNET_HEADER_BYTES + usize::from(mtu),
            from_guest: Frames::default(),
            to_guest: Frames::default(),
            delivered: (0, 0),
            buffers: Vec::new(),
        };
        let device = Self {
            address,
            mtu,
            doorbell,
        };
        (device, worker)
    }
}

impl Device for Net {
    const TYPE: u32 = VIRTIO_ID_NET;
    const QUEUES: usize = 2;
    const QUEUE_SIZE: u16 = 256;

    fn features(&self) -> u64 {
        1 << VIRTIO_NET_F_CSUM
            | 1 << VIRTIO_NET_F_GUEST_CSUM
            | 1 << VIRTIO_NET_F_MAC
            | 1 << VIRTIO_NET_F_MRG_RXBUF
            | 1 << VIRTIO_NET_F_MTU
    }

    fn config_space(&self) -> Vec<u8> {
        // The link's status and the number of queues lie between, and neither is offered.
        [&self.address[..], &[0; 4], &self.mtu.to_le_bytes()].concat()
    }

    fn doorbell(&self) -> Option<&Doorbell> {
        Some(&self.doorbell)
    }

    fn notified(&mut self, _queue: usize, _queues: &mut Queues) {
        self.doorbell.ring();
    }
}

impl NetWorker {
    /// Joins `device` to `wire` until it is unplugged.
    pub fn run(mut self, device: &Transport<Net>, wire: &mut impl Wire) {
        let mut wire_has_more = false;
        loop {
            let is_last = self.doorbell.is_unplugged();
            let has_sent =
                device.with(|_, queues| queues.work_off(TRANSMIT, |queues| self.collect(queues)));
            let has_room = self.to_guest.lengths.is_empty();
            if !self.from_guest.lengths.is_empty() || has_room && wire_has_more {
                let to_guest = has_room.then_some(&mut self.to_guest);
                wire_has_more = wire.exchange(&self.from_guest, to_guest);
                self.from_guest.clear();
            }
            let has_room = self.to_guest.lengths.is_empty()
                || device.with(|_, queues| queues.work_off(RECEIVE, |queues| self.deliver(queues)));
            if is_last {
                return;
            }
            let is_busy = has_sent || has_room && wire_has_more;
            if !is_busy && self.doorbell.wait(Some(wire.bell())) {
                wire_has_more = true;
                if wire.answer_bell().is_err() {
                    return;
                }
            }
        }
    }

    /// Takes a batch of the guest's frames, and says whether it found any buffer.
    fn collect(&mut self, queues: &mut Queues) -> bool {
        let (Frames { lengths, bytes }, mut has_found) = (&mut self.from_guest, false);
        for _ in 0..Net::QUEUE_SIZE {
            if bytes.len() >= BATCH_BYTES {
                break;
            }
            let Some(request) = queues.pop(TRANSMIT) else {
                break;
            };
            lengths.extend(request.append_to(bytes, HEADER_BYTES, self.max_frame_bytes));
            queues.complete(TRANSMIT, &request, 0);
            has_found = true;
        }
        has_found
    }

    /// Gives the guest the frames that wait, and says whether it had buffers for all.
    fn deliver(&mut self, queues: &mut Queues) -> bool {
        while let Some(&length) = self.to_guest.lengths.get(self.delivered.0) {
            let rest = self.to_guest.bytes.get(self.delivered.1..);
            let Some(frame) = rest.and_then(|rest| rest.get(..length)) else {
                break;
            };
            if !receive(queues, frame, &mut self.buffers) {
                return false;
            }
            self.delivered = (self.delivered.0 + 1, self.delivered.1 + length);
        }
        self.to_guest.clear();
        self.delivered = (0, 0);
        true
    }
}

/// Returns `false` if the frame must wait for more buffers. One that can never fit is dropped.
fn receive(queues: &mut Queues, mut frame: &[u8], buffers: &mut Vec<(Request, usize)>) -> bool {
    let most = if queues.has_feature(VIRTIO_NET_F_MRG_RXBUF) {
        queues.size(RECEIVE)
    } else {
        1
    };
    let (mut count, mut missing) = (0, HEADER_BYTES + frame.len());
    buffers.clear();
    while missing > 0 {
        let has_all = count == most;
        let Some(buffer) = (!has_all).then(|| queues.pop(RECEIVE)).flatten() else {
            queues.put_back(RECEIVE, count);
            return has_all;
        };
        let used = buffer.room().min(missing);
        buffers.push((buffer, used));
        (count, missing) = (count + 1, missing - used);
    }
    let is_checked = queues.has_feature(VIRTIO_NET_F_GUEST_CSUM);
    let flags = u32::from(is_checked) * VIRTIO_NET_HDR_F_DATA_VALID;
    let mut header = [0; HEADER_BYTES];
    header[0] = flags.to_le_bytes()[0];
    header[HEADER_BYTES - 2..].copy_from_slice(&count.to_le_bytes());
    let mut header = &header[..];
    for (buffer, used) in buffers.iter_mut() {
        let (of_header, of_frame);
        (of_header, header) = header.split_at(header.len().min(*used));
        (of_frame, frame) = frame.split_at(frame.len().min(*used - of_header.len()));
        *used = buffer.write_parts(&[of_header, of_frame]);
    }
    queues.complete_together(RECEIVE, buffers);
    true
}
