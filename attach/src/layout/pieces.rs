//! The stretches of guest RAM that lie in one piece in the VMM's memory.

use std::ops::Range;

use crate::process::Area;

/// Every VMM leaves a hole for devices just below this, so no piece crosses it.
const FOUR_GIB: u64 = 1 << 32;
/// The sizes of holes, NUMA nodes and DIMMs are nearly always multiples of this.
pub const USUAL_STEP: u64 = 64 << 20;
/// Memory sizes are whole megabytes.
pub const FINEST_STEP: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Piece {
    guest: Range<u64>,
    /// Where it starts.
    host: u64,
}

impl Piece {
    /// The most of `area` that can be in one piece with `guest`, if that is at `host`. It may reach
    /// past the guest's RAM, where nothing is read.
    pub fn around(guest: u64, host: u64, area: &Area) -> Self {
        let (least, most) = match guest {
            ..FOUR_GIB => (0, FOUR_GIB),
            _ => (FOUR_GIB, u64::MAX),
        };
        // Linux can merge a little of the VMM's own memory into the mapping.
        let start = guest
            .saturating_sub(host - area.start)
            .next_multiple_of(FINEST_STEP);
        let end = (guest + (area.end - host)) / FINEST_STEP * FINEST_STEP;
        let start = start.clamp(least, guest);
        Self {
            guest: start..end.clamp(guest + 1, most),
            host: host - (guest - start),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Layout(pub(super) Vec<Piece>);

impl Layout {
    #[cfg(test)]
    pub fn of_one_piece(guest: Range<u64>, host: u64) -> Self {
        Self(vec![Piece { guest, host }])
    }

    #[inline]
    pub fn host_address(&self, guest: u64) -> Option<u64> {
        let piece = self.0.iter().find(|it| it.guest.contains(&guest))?;
        Some(piece.host + (guest - piece.guest.start))
    }

    /// The stretches that `is_ram` finds outside every piece.
    fn gaps(&self, areas: &[Area], is_ram: impl Fn(u64) -> bool) -> Vec<Range<u64>> {
        /// On AMD's processors, QEMU can move all that is above 4 GiB to 1 TiB.
        const HOLES: u64 = 5 << 38;
        let bytes: u64 = areas.iter().map(|it| it.end - it.start).sum();
        let mut gaps = Vec::<Range<u64>>::new();
        for start in (0..(bytes + HOLES) / USUAL_STEP).map(|step| step * USUAL_STEP) {
            // Firmware keeps some of the first and the last.
            let middle = start + USUAL_STEP / 2;
            match gaps.last_mut() {
                _ if self.host_address(middle).is_some() || !is_ram(middle) => {}
                Some(last) if last.end == start => last.end += USUAL_STEP,
                _ => gaps.push(start..start + USUAL_STEP),
            }
        }
        gaps
    }

    /// Places RAM in which no page table was met, such as a DIMM, where one place alone has its size.
    /// Returns how many bytes are left.
    pub fn with_the_rest(&self, areas: &[Area], is_ram: impl Fn(u64) -> bool) -> (Self, u64) {
        // What lies before the first piece in a mapping.
        let unclaimed = areas.iter().map(|area| {
            let claims = self
                .0
                .iter()
                .map(|it| it.host)
                .filter(|it| area.contains(it));
            area.start..claims.min().unwrap_or(area.end)
        });
        let (unclaimed, gaps) = (Vec::from_iter(unclaimed), self.gaps(areas, is_ram));
        let (mut layout, mut left) = (self.clone(), 0);
        let alike = |ranges: &[Range<u64>], bytes| {
            Vec::from_iter(
                ranges
                    .iter()
                    .filter(|it| it.end - it.start == bytes)
                    .cloned(),
            )
        };
        for gap in &gaps {
            let bytes = gap.end - gap.start;
            match (&alike(&unclaimed, bytes)[..], alike(&gaps, bytes).len()) {
                ([place], 1) => layout.0.push(Piece {
                    guest: gap.clone(),
                    host: place.start,
                }),
                _ => left += bytes,
            }
        }
        (layout, left)
    }
}
