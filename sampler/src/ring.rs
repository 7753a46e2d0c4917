//! Where one vCPU's samples wait for the gatherer.

use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::stack::Stack;
use crate::{SampleHeader, Tally};

/// The most bytes of samples that a ring holds.
pub const RING_BYTES: usize = 2 << 20;
const MAX_PAUSES: usize = 4096;
/// For the gatherer, which may have ended.
const PATIENCE: Duration = Duration::from_secs(1);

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
    pub fn push(&mut self, header: SampleHeader, stack: &Stack) {
        if self.samples.len() + SampleHeader::encoded_size(stack) <= RING_BYTES {
            header.encode(stack, &mut self.samples);
        } else {
            self.tally.lost += u64::from(header.mode.is_of_a_sample());
        }
    }

    fn is_filling_up(&self) -> bool {
        self.samples.len() > RING_BYTES / 2 || self.pauses_ns.len() >= MAX_PAUSES - 1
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
pub struct Ring {
    batch: Mutex<Batch>,
    swapped: Condvar,
}

impl Ring {
    pub fn filling(&self) -> MutexGuard<'_, Batch> {
        self.batch.lock()
    }

    pub fn swap(&self, empty: &mut Batch) {
        std::mem::swap(&mut *self.batch.lock(), empty);
        self.swapped.notify_one();
    }

    /// Kernel events can come faster than polls. `hurry` must bring on a swap.
    pub fn wait_for_room(&self, batch: &mut MutexGuard<'_, Batch>, hurry: impl FnOnce()) {
        if batch.is_filling_up() {
            MutexGuard::unlocked(batch, hurry);
            (self.swapped).wait_while_for(batch, |it| it.is_filling_up(), PATIENCE);
        }
    }
}

#[cfg(test)]
mod tests {
    use guest_walker::{End, Frame, ModuleId, VirtAddr};
    use runtimes::{Role, ScriptFrame, SiteKey};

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
            let stack = Stack {
                frames: frames.into(),
                end: End::DepthLimit,
                ..Stack::default()
            };
            batch.push(SampleHeader::default(), &stack);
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

    #[test]
    fn scripts_follow_their_hosts_and_a_stub_names_its_own() {
        use Role::{Function, Inlined, Stub};
        let scripts = [
            (1, Stub),
            (1, Inlined),
            (1, Function),
            (2, Stub),
            (4, Function),
        ];
        let scripts = (10..).zip(scripts).map(|(key, (host, role))| ScriptFrame {
            host,
            site: SiteKey(key),
            role,
        });
        let stack = Stack {
            frames: (1..=4)
                .map(|at| Frame::unknown(VirtAddr(at), false))
                .collect(),
            scripts: scripts.collect(),
            end: End::BadFrame,
            has_unreadable: true,
            ..Stack::default()
        };
        let mut batch = Batch::default();
        batch.push(SampleHeader::default(), &stack);

        let (header, frames) = Samples(&batch.samples).next().unwrap();
        assert!(header.has_unreadable() && header.end() == End::BadFrame);
        let site = |key, role| Some((SiteKey(key), role));
        assert_eq!(
            Vec::from_iter(frames.iter().map(|it| (it.address, it.script()))),
            [
                (1, None),
                (2, site(10, Stub)),
                (0, site(11, Inlined)),
                (0, site(12, Function)),
                (3, site(13, Stub)),
                (4, None),
                (0, site(14, Function))
            ]
        );
    }
}
