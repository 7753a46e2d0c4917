//! Finds the physical address of code, of which QEMU tells only where it has it in its own memory.

use std::ops::Range;

const HIGH_RAM: u64 = 1 << 32;

pub struct Ram {
    mapping: Range<usize>,
    low_bytes: u64,
}

impl Ram {
    /// The RAM is the mapping of this process that holds `address`.
    pub fn around(address: usize, low_bytes: u64) -> Option<Self> {
        let maps = std::fs::read("/proc/self/maps").ok()?;
        let range = |line: &str| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
        };
        let maps = String::from_utf8_lossy(&maps);
        let mapping = maps
            .lines()
            .filter_map(range)
            .find(|it| it.contains(&address))?;
        Some(Self { mapping, low_bytes })
    }

    pub fn read_u64(&self, physical: u64) -> Option<u64> {
        let offset = (physical.checked_sub(HIGH_RAM)).map_or(physical, |it| self.low_bytes + it);
        let address = (self.mapping.start).checked_add(usize::try_from(offset).ok()?)?;
        let is_inside = address.checked_add(size_of::<u64>())? <= self.mapping.end;
        // SAFETY: QEMU keeps its RAM mapped, and the only CPU stands still in a hook.
        is_inside.then(|| unsafe { (address as *const u64).read_unaligned() })
    }

    pub fn physical(&self, address: usize) -> Option<u64> {
        let offset =
            (self.mapping.contains(&address)).then(|| (address - self.mapping.start) as u64)?;
        Some(
            offset
                .checked_sub(self.low_bytes)
                .map_or(offset, |high| HIGH_RAM + high),
        )
    }
}
