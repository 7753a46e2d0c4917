//! Reads the guest's memory out of the VMM's.
//!
//! A walk reads hundreds of words, and each system call costs as much as a whole walk. So each thread keeps
//! copies of the blocks that it has read, and fetches those of its last walk again in one call.

use std::cell::RefCell;
use std::io::IoSliceMut;

use guest_walker::{PAGE_SIZE, PhysAddr, PhysicalMemory};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::layout::Layout;

const BLOCK: usize = 512;
const SLOTS: usize = 512;
const NO_BLOCK: u64 = u64::MAX;

/// Fills `into` from another process.
pub fn read_process(process: Pid, at: u64, into: &mut [u8]) -> Option<()> {
    let (base, len) = (at.try_into().ok()?, into.len());
    let read = process_vm_readv(
        process,
        &mut [IoSliceMut::new(into)],
        &[RemoteIoVec { base, len }],
    );
    (read == Ok(len)).then_some(())
}

/// A block can only be in the slot that its number hashes to.
struct Copies {
    blocks: Vec<[u8; BLOCK]>,
    /// By slot: the block that it holds if that has been asked for, and where it is in `blocks`.
    used: [(u64, usize); SLOTS],
    /// The same, for those that were fetched in advance.
    fetched: [(u64, usize); SLOTS],
    /// The blocks that have been asked for, and those that were fetched in advance.
    in_use: Vec<u64>,
    expected: Vec<u64>,
    remote: Vec<RemoteIoVec>,
}

thread_local! {
    static COPIES: RefCell<Box<Copies>> = RefCell::new(Box::new(Copies {
        blocks: vec![[0; BLOCK]; 2 * SLOTS],
        used: [(NO_BLOCK, 0); SLOTS],
        fetched: [(NO_BLOCK, 0); SLOTS],
        in_use: Vec::with_capacity(SLOTS),
        expected: Vec::with_capacity(SLOTS),
        remote: Vec::with_capacity(SLOTS),
    }));
}

#[inline]
fn slot_of(block: u64) -> usize {
    (block.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize % SLOTS
}

impl Copies {
    fn forget(&mut self) {
        for block in self.in_use.drain(..).chain(self.expected.drain(..)) {
            let slot = slot_of(block);
            (self.used[slot].0, self.fetched[slot].0) = (NO_BLOCK, NO_BLOCK);
        }
    }
}

pub struct GuestMemory {
    pub process: Pid,
    pub layout: Layout,
}

impl GuestMemory {
    /// As [`refresh`](PhysicalMemory::refresh), for a walk that will be much like this thread's last.
    pub fn refresh_for_another_walk(&self) {
        COPIES.with_borrow_mut(|copies| {
            let mut wanted = std::mem::take(&mut copies.in_use);
            (wanted.iter()).for_each(|&it| copies.used[slot_of(it)].0 = NO_BLOCK);
            copies.forget();
            wanted.sort_unstable();
            wanted.dedup();
            self.fetch_all(&wanted, copies);
            std::mem::swap(&mut copies.expected, &mut wanted);
            copies.in_use = wanted;
        });
    }

    /// Each stretch costs the kernel as much as to copy several blocks, so short gaps are read too. The
    /// stretches then lie end to end, in the upper half.
    fn fetch_all(&self, blocks: &[u64], copies: &mut Copies) {
        const BLOCKS_IN_PAGE: u64 = (PAGE_SIZE / BLOCK) as u64;
        copies.remote.clear();
        let mut filled = 0;
        for stretch in blocks.chunk_by(|a, b| a / BLOCKS_IN_PAGE == b / BLOCKS_IN_PAGE) {
            let place_of =
                |block: u64| SLOTS + filled + ((block - stretch[0]) % BLOCKS_IN_PAGE) as usize;
            let end = place_of(stretch[stretch.len() - 1]) + 1;
            let at = self.layout.host_address(stretch[0] * BLOCK as u64);
            let Some(base) = at
                .and_then(|it| it.try_into().ok())
                .filter(|_| end <= 2 * SLOTS)
            else {
                break;
            };
            for &block in stretch {
                copies.fetched[slot_of(block)] = (block, place_of(block));
            }
            let len = (end - SLOTS - filled) * BLOCK;
            copies.remote.push(RemoteIoVec { base, len });
            filled = end - SLOTS;
        }
        let into = copies.blocks[SLOTS..][..filled].as_flattened_mut();
        if process_vm_readv(self.process, &mut [IoSliceMut::new(into)], &copies.remote)
            != Ok(filled * BLOCK)
        {
            copies.fetched.fill((NO_BLOCK, 0));
        }
    }

    #[inline(never)]
    fn take_into_use(&self, block: u64, copies: &mut Copies) -> Option<usize> {
        if copies.in_use.len() >= SLOTS {
            copies.forget();
        }
        let slot = slot_of(block);
        let place = match copies.fetched[slot] {
            (fetched, place) if fetched == block => place,
            _ => {
                copies.used[slot].0 = NO_BLOCK;
                self.read_afresh(block * BLOCK as u64, &mut copies.blocks[slot])?;
                slot
            }
        };
        copies.used[slot] = (block, place);
        copies.in_use.push(block);
        Some(place)
    }

    fn read_afresh(&self, at: u64, into: &mut [u8]) -> Option<()> {
        read_process(self.process, self.layout.host_address(at)?, into)
    }

    /// Lends the bytes from `at` to the end of its block.
    #[inline(always)]
    fn with_block<T>(&self, at: u64, take: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let (block, within) = (at / BLOCK as u64, (at & 0xffff) as usize % BLOCK);
        COPIES.with_borrow_mut(|copies| {
            let place = match copies.used[slot_of(block)] {
                (used, place) if used == block => place,
                _ => self.take_into_use(block, copies)?,
            };
            Some(take(&copies.blocks[place][within..]))
        })
    }
}

impl PhysicalMemory for GuestMemory {
    fn read(&self, PhysAddr(mut at): PhysAddr, mut into: &mut [u8]) -> Option<()> {
        if into.len() > 2 * BLOCK {
            return self.read_afresh(at, into);
        }
        while !into.is_empty() {
            let length = self.with_block(at, |bytes| {
                let length = bytes.len().min(into.len());
                into[..length].copy_from_slice(&bytes[..length]);
                length
            })?;
            (at, into) = (at + length as u64, &mut into[length..]);
        }
        Some(())
    }

    #[inline]
    fn read_u64(&self, at: PhysAddr) -> Option<u64> {
        let word = self.with_block(at.0, |bytes| bytes.first_chunk().copied())?;
        let across_blocks = || {
            let mut word = [0; 8];
            self.read(at, &mut word).map(|()| word)
        };
        word.or_else(across_blocks).map(u64::from_le_bytes)
    }

    fn refresh(&self) {
        COPIES.with_borrow_mut(|copies| copies.forget());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use super::*;

    #[test]
    fn copies_last_until_a_refresh_however_many_are_made() {
        const WORDS: u64 = 1 << 17;
        let words = Vec::from_iter((0..WORDS).map(AtomicU64::new));
        let memory = GuestMemory {
            process: Pid::this(),
            layout: Layout::of_one_piece(0..WORDS * 8, words.as_ptr() as u64),
        };
        let word = |number: u64| memory.read_u64(PhysAddr(number * 8));
        for (round, step) in (0..).zip([997, 997, 64, 61, 1, 997]) {
            for number in (0..WORDS).step_by(step) {
                assert_eq!(word(number), Some(number + round), "{step}");
            }
            words.iter().for_each(|it| _ = it.fetch_add(1, SeqCst));
            match round % 3 {
                2 => memory.refresh(),
                _ => memory.refresh_for_another_walk(),
            }
        }
        assert_eq!(memory.read_u64(PhysAddr(BLOCK as u64 - 4)), Some(70 << 32));
        words[64].store(0, SeqCst);
        assert_eq!((word(64), word(WORDS)), (Some(70), None));
    }
}
