//! Finds the file behind code that is not mapped from where that file says: text that a program has moved
//! to huge pages or other memory, and libraries that are mapped from inside an archive.
//!
//! Either way a neighbouring mapping is of the same library, and its headers say where the code must be.

use std::ops::Range;

use super::areas::{Area, Areas};
use super::program_head::ProgramHead;
use crate::memory::index;
use crate::{Mapping, PhysicalMemory, VirtAddr};

const MAX_NEIGHBOURS: usize = 8;
const SLOTS: u64 = 64;

/// A library's code within one mapping.
pub(super) struct Displaced {
    pub file: VirtAddr,
    /// Where the library starts in that file.
    pub base: u64,
    pub addresses: Range<VirtAddr>,
    /// Of the first address, in the library.
    pub offset: u64,
}

impl Displaced {
    pub fn find<M: PhysicalMemory + ?Sized>(areas: &Areas<M>, area: Area) -> Option<Self> {
        let with_head = |neighbour: Area, base| {
            let head = ProgramHead::read(&areas.contents(neighbour.file?), base)?;
            Some((neighbour, base, head))
        };
        let judge = |(neighbour, base, head)| Self::beside(&area.mapping, &neighbour, base, &head);
        let mut below = areas.downwards(area).take(MAX_NEIGHBOURS);
        let mut above = areas.after(area.mapping.end, MAX_NEIGHBOURS);
        // The headers may have been moved with the code, but the data that follows is still the file's.
        (below
            .find_map(|it| with_head(it, it.mapping.file_offset))
            .and_then(judge))
        .or_else(|| above.find_map(|it| with_head(it, 0)).and_then(judge))
    }

    fn beside(own: &Mapping, neighbour: &Area, base: u64, head: &ProgramHead) -> Option<Self> {
        let offset = neighbour.mapping.file_offset.checked_sub(base)?;
        // Two segments may share a page of the file, so that the neighbour could be of either.
        let mut biases = head.loads().filter_map(|load| {
            let inside = offset
                .checked_sub(load.offset)
                .filter(|&it| it < load.size)?;
            let bias = (neighbour.mapping.start.0).wrapping_sub(load.address.wrapping_add(inside));
            Some(bias).filter(|_| !load.is_code || neighbour.mapping.executable || offset == 0)
        });
        let code_at = |bias: u64| {
            head.loads().filter(|it| it.is_code).find_map(|code| {
                let start = VirtAddr(code.address.wrapping_add(bias));
                let addresses = start.max(own.start)..start.plus(code.size).min(own.end);
                Some(Self {
                    file: neighbour.file.filter(|_| !addresses.is_empty())?,
                    base,
                    offset: code.offset.wrapping_add(addresses.start.above(start)),
                    addresses,
                })
            })
        };
        biases.find_map(code_at)
    }
}

/// Mappings that were found to hold no such code. Generated code is met at nearly every sample.
pub(super) struct NotDisplaced(Vec<(u64, VirtAddr, VirtAddr)>);

impl Default for NotDisplaced {
    fn default() -> Self {
        Self(vec![(0, VirtAddr(0), VirtAddr(0)); index(SLOTS)])
    }
}

impl NotDisplaced {
    fn slot(space: u64, mapping: &Mapping) -> usize {
        index(
            (space ^ mapping.start.0 >> 12 ^ mapping.start.0 >> 18 ^ mapping.start.0 >> 24) % SLOTS,
        )
    }

    pub fn has(&self, space: u64, mapping: &Mapping) -> bool {
        self.0[Self::slot(space, mapping)] == (space, mapping.start, mapping.end)
    }

    pub fn add(&mut self, space: u64, mapping: &Mapping) {
        self.0[Self::slot(space, mapping)] = (space, mapping.start, mapping.end);
    }
}
