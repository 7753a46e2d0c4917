//! Finds the `CodeBlob` around an address.

use std::ops::Range;

use super::fact::Fact;
use super::layout::Structures;
use crate::memory::{Address, Memory};

const MAX_HEAPS: u64 = 8;
/// Each hop goes back by up to 254 segments, but by few where free blocks were merged.
const MAX_HOPS: usize = 4096;
const FREE_SEGMENT: u8 = 0xff;
const MAX_FRAME_WORDS: u64 = 1 << 17;

pub(super) struct CodeCache {
    heaps: Vec<Heap>,
}

struct Heap {
    reserved: Range<Address>,
    /// A byte for each segment, which says how far to go back towards the start of its block.
    segment_map: Address,
    segment_shift: u32,
}

pub(super) struct Blob {
    pub address: Address,
    pub code: Range<Address>,
    /// In bytes, with the return address. It is 0 if the blob has no one size.
    pub frame_size: i32,
    pub is_nmethod: bool,
    pub stamp: Stamp,
}

/// Tells whether a blob is still there.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    /// The block's flag. Freeing it leaves all else as it was.
    is_used_at: Address,
    serial_at: Address,
    /// An nmethod's compile id, or some of the pointer to a stub's name.
    pub serial: u32,
}

impl Stamp {
    #[inline]
    pub fn holds(&self, memory: Memory) -> bool {
        memory.u32(self.serial_at) == Some(self.serial) && memory.u8(self.is_used_at) == Some(1)
    }
}

impl CodeCache {
    pub fn read(vm: Structures) -> Option<Self> {
        let array = vm.global(Fact::Heaps)?;
        let data = vm.pointer(array, Fact::ArrayData)?;
        let heap = |index: u64| {
            let heap = vm.memory.pointer(data.element(index, 8))?;
            let space = heap + vm.number(Fact::HeapMemory)?;
            let map = heap + vm.number(Fact::HeapSegmentMap)?;
            let shift = u32::try_from(vm.get(heap, Fact::HeapSegmentShift)?).ok();
            Some(Heap {
                reserved: vm.pointer(space, Fact::SpaceLow)?..vm.pointer(space, Fact::SpaceHigh)?,
                segment_map: vm.pointer(map, Fact::SpaceLow)?,
                segment_shift: shift.filter(|&it| it < u64::BITS)?,
            })
        };
        // The first stubs are made once all heaps are there.
        vm.global(Fact::CallStubReturn)?;
        let count = vm.get(array, Fact::ArrayLength)?.min(MAX_HEAPS);
        let heaps = (0..count).map(heap).collect::<Option<_>>()?;
        Some(Self { heaps })
    }

    #[inline]
    pub fn contains(&self, at: Address) -> bool {
        self.heaps.iter().any(|heap| heap.reserved.contains(&at))
    }

    pub fn blob_with_code_at(&self, vm: Structures, at: Address) -> Option<Blob> {
        let heap = self.heaps.iter().find(|it| it.reserved.contains(&at))?;
        let block = heap.block_around(vm.memory, at)?;
        (vm.get(block, Fact::BlockIsUsed)? == 1).then_some(())?;
        let address = block + vm.number(Fact::SizeOfBlock)?;
        let length = (vm.get(address, Fact::BlobData)?).min(vm.get(address, Fact::BlobSize)?);
        let code = vm.part(address, Fact::BlobCode, address)?..address + length;
        code.contains(&at).then_some(())?;

        let is_nmethod =
            vm.get(address, Fact::BlobHeaderSize)? == vm.number(Fact::SizeOfNmethod)?;
        let serial = if is_nmethod {
            Fact::NmethodId
        } else {
            Fact::BlobName
        };
        let serial_at = address + vm.number(serial)?;
        let words = Some(vm.get(address, Fact::BlobFrameSize)?).filter(|&it| it < MAX_FRAME_WORDS);
        Some(Blob {
            address,
            code,
            frame_size: i32::try_from(8 * words.unwrap_or(0)).ok()?,
            is_nmethod,
            stamp: Stamp {
                is_used_at: block + vm.number(Fact::BlockIsUsed)?,
                serial_at,
                serial: vm.memory.u32(serial_at)?,
            },
        })
    }
}

impl Heap {
    fn block_around(&self, memory: Memory, at: Address) -> Option<Address> {
        let mut segment = at.above(self.reserved.start) >> self.segment_shift;
        for _ in 0..MAX_HOPS {
            match memory.u8(self.segment_map + segment)? {
                0 => return Some(self.reserved.start + (segment << self.segment_shift)),
                FREE_SEGMENT => return None,
                hop => segment = segment.checked_sub(hop.into())?,
            }
        }
        None
    }
}
