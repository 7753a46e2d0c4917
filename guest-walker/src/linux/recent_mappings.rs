//! The mappings of code that walks have found, for as long as the kernel says that none has changed.

use crate::memory::index;
use crate::{Mapping, VirtAddr};

const SPACES: u64 = 32;
const MAPPINGS: usize = 16;

/// One state of one address space.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Generation {
    /// The kernel never gives two the same.
    pub space: u64,
    /// It grows whenever the lock on the mappings has been held for writing.
    pub changes: u32,
}

#[derive(Clone, Copy)]
struct Space {
    generation: Option<Generation>,
    mappings: [Mapping; MAPPINGS],
    found: usize,
}

/// An address space displaces whichever had its slot.
pub(super) struct RecentMappings(Vec<Space>);

impl Default for RecentMappings {
    fn default() -> Self {
        let empty = Space {
            generation: None,
            mappings: [Mapping::NONE; MAPPINGS],
            found: 0,
        };
        Self(vec![empty; index(SPACES)])
    }
}

impl RecentMappings {
    #[inline]
    pub fn get(&self, generation: Generation, at: VirtAddr) -> Option<Mapping> {
        let space = &self.0[index(generation.space % SPACES)];
        (space.generation == Some(generation)).then_some(())?;
        let mut mappings = space.mappings.iter().take(space.found);
        mappings.find(|it| it.contains(at)).copied()
    }

    pub fn insert(&mut self, generation: Generation, mapping: Mapping) {
        let space = &mut self.0[index(generation.space % SPACES)];
        if space.generation.replace(generation) != Some(generation) {
            space.found = 0;
        }
        space.mappings[space.found % MAPPINGS] = mapping;
        space.found += 1;
    }

    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(|it| it.generation = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_lasts_for_its_generation_alone() {
        let generation = |space, changes| Generation { space, changes };
        let mapping = |start| Mapping {
            start: VirtAddr(start),
            end: VirtAddr(start + 10),
            ..Mapping::NONE
        };
        let mut recent = RecentMappings::default();
        recent.insert(generation(1, 7), mapping(10));
        assert_eq!(
            recent.get(generation(1, 7), VirtAddr(19)),
            Some(mapping(10))
        );
        assert_eq!(recent.get(generation(1, 7), VirtAddr(20)), None);
        assert_eq!(recent.get(generation(1, 8), VirtAddr(19)), None);
        assert_eq!(recent.get(generation(1 + SPACES, 7), VirtAddr(19)), None);

        recent.insert(generation(1, 8), mapping(30));
        assert_eq!(recent.get(generation(1, 8), VirtAddr(19)), None);
        recent.clear();
        assert_eq!(recent.get(generation(1, 8), VirtAddr(30)), None);
    }
}
