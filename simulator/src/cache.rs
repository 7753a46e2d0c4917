//! Set-associative caches that evict the least recently used line, and allocate on writes.
//!
//! A *line* here is a physical address divided by the size of a line.

use crate::Shape;
use crate::geometry::MAX_FIRST_LEVEL_LINES;

const EMPTY: u64 = u64::MAX;

/// The part of a number that indexes a table of `length`, which is a power of two.
#[expect(clippy::cast_possible_truncation, reason = "only low bits are wanted")]
#[inline(always)]
pub(crate) fn low_bits(number: u64, length: usize) -> usize {
    number as usize & (length - 1)
}

fn sets_and_ways(shape: Shape) -> (usize, usize) {
    (1 << shape.sets().ilog2(), shape.ways() as usize)
}

/// Most accesses that come this far miss, or hit late, so each set is simply kept in order of use.
pub(crate) struct LastLevel {
    /// 0 is an empty way, so that the memory of an unused cache is never touched.
    tags: Box<[u32]>,
    sets: usize,
    ways: usize,
}

impl LastLevel {
    pub fn new(shape: Shape) -> Self {
        let (sets, ways) = sets_and_ways(shape);
        let tags = vec![0; sets * ways].into();
        Self { tags, sets, ways }
    }

    /// Returns whether it hit.
    pub fn access(&mut self, line: u64) -> bool {
        #[expect(clippy::cast_possible_truncation, reason = "256 GiB for each set")]
        let tag = ((line >> self.sets.trailing_zeros()) as u32).wrapping_add(1);
        let set = &mut self.tags[low_bits(line, self.sets) * self.ways..][..self.ways];
        let mut displaced = tag;
        set.iter_mut().any(|way| {
            displaced = std::mem::replace(way, displaced);
            displaced == tag
        })
    }
}

#[derive(Clone, Copy)]
struct Slot {
    /// That by which the line was last asked for.
    key: u64,
    last_used: u64,
}

/// Nearly every access hits here, and must cost little. So a line is first sought by a *key*, such as
/// its virtual address, in the slot where that key last led. That needs no translation and no search.
pub(crate) struct FirstLevel {
    clock: u64,
    /// Of a fixed length, which spares a check.
    slots: [Slot; MAX_FIRST_LEVEL_LINES],
    lines: Box<[u64]>,
    sets: usize,
    ways: usize,
}

/// The slot in which a line was last seen.
pub(crate) type Hint = u16;

impl FirstLevel {
    pub fn new(shape: Shape) -> Self {
        let (sets, ways) = sets_and_ways(shape);
        let unused = Slot {
            key: EMPTY,
            last_used: 0,
        };
        Self {
            clock: 0,
            slots: [unused; MAX_FIRST_LEVEL_LINES],
            lines: vec![EMPTY; sets * ways].into(),
            sets,
            ways,
        }
    }

    /// Uses the line that is known by `key`, if it is still where `hint` says.
    #[inline(always)]
    pub fn revisit(&mut self, hint: Hint, key: u64) -> bool {
        let slot = &mut self.slots[usize::from(hint) % MAX_FIRST_LEVEL_LINES];
        let is_found = slot.key == key;
        if is_found {
            self.clock += 1;
            slot.last_used = self.clock;
        }
        is_found
    }

    /// Returns whether it hit, and where the line is now.
    #[inline(always)]
    pub fn access(&mut self, key: u64, line: u64) -> (bool, Hint) {
        let first = low_bits(line, self.sets) * self.ways;
        let lines = &mut self.lines[first..][..self.ways];
        let slots = &mut self.slots[first..][..self.ways];
        let found = lines.iter().position(|&it| it == line);
        // With the way in the low bits, the search needs no branch.
        let ages = (slots.iter().zip(0..)).map(|(slot, way)| slot.last_used << u8::BITS | way);
        let oldest = || ages.min().map(|age| low_bits(age, 1 << u8::BITS));
        let way = found.or_else(oldest).unwrap_or(0);
        self.clock += 1;
        lines[way] = line;
        slots[way] = Slot {
            key,
            last_used: self.clock,
        };
        (found.is_some(), Hint::try_from(first + way).unwrap_or(0))
    }

    /// From now on a key may mean another line. What is cached stays.
    pub fn forget_keys(&mut self) {
        let slots = &mut self.slots[..self.lines.len()];
        slots.iter_mut().for_each(|slot| slot.key = EMPTY);
    }
}
