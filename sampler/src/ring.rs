//! Where one vCPU's samples wait for the gatherer.

use guest_walker::{End, Frame};
use parking_lot::{Mutex, MutexGuard};

use crate::{SampleHeader, Tally};

/// The most bytes of samples that a ring holds.
pub const RING_BYTES: usize = 2 << 20;
const MAX_PAUSES: usize = 4096;

/// Samples and their accounting. It never grows past what it reserved.
pub struct Batch {
    pub samples: Vec<u8>,
    pub pauses_ns: Vec<u32>,
    pub tally: Tally,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            samples: Vec::with_capacity(RING_BYTES),
            pauses_ns: Vec::with_capacity(MAX_PAUSES),
            tally: Tally::default(),
        }
    }
}

impl Batch {
    /// Keeps a sample, or counts it as lost if there is no room.
    pub fn push(&mut self, header: SampleHeader, frames: &[Frame], end: End) {
        if self.samples.len() + SampleHeader::encoded_size(frames.len()) <= RING_BYTES {
            header.encode(frames, end, &mut self.samples);
        } else {
            self.tally.lost += 1;
        }
    }

    pub fn push_pause(&mut self, nanos: u64) {
        if self.pauses_ns.len() < MAX_PAUSES {
            self.pauses_ns
                .push(u32::try_from(nanos).unwrap_or(u32::MAX));
        }
    }
}

/// The gatherer holds the lock only to swap the batch for an empty one.
#[derive(Default)]
pub struct Ring(Mutex<Batch>);

impl Ring {
    pub fn filling(&self) -> MutexGuard<'_, Batch> {
        self.0.lock()
    }

    pub fn swap(&self, empty: &mut Batch) {
        std::mem::swap(&mut *self.0.lock(), empty);
    }
}

#[cfg(test)]
mod tests {
    use guest_walker::ModuleId;

    use super::*;
    use crate::Samples;

    #[test]
    fn a_full_batch_drops_and_counts() {
        let frame = Frame {
            address: 1,
            offset: 2,
            module: ModuleId(3),
            kernel: false,
            is_return_address: true,
        };
        let deepest = vec![frame; SampleHeader::MAX_FRAMES.into()];
        let mut batch = Batch::default();
        for frames in [&deepest[..], &deepest, &[frame]] {
            batch.push(SampleHeader::default(), frames, End::DepthLimit);
        }
        assert_eq!(
            (batch.tally.lost, batch.samples.capacity()),
            (1, RING_BYTES)
        );

        let kept: Vec<_> = Samples(&batch.samples).collect();
        let [(_, deep), (header, [leaf])] = kept[..] else {
            panic!("{} samples", kept.len())
        };
        assert_eq!((deep.len(), header.end()), (deepest.len(), End::DepthLimit));
        assert_eq!((leaf.address, leaf.offset, leaf.module), (1, 2, 3));
        assert!(leaf.is_return_address() && !leaf.is_kernel());
    }
}
