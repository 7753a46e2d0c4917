//! x86-64 page tables, with four or five levels.

use std::cell::Cell;

use crate::memory::{PAGE_MASK, index};
use crate::{PAGE_SIZE, PhysAddr, PhysicalMemory, VirtAddr};

const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const LARGE_PAGE: u64 = 1 << 7;
const FRAME: u64 = 0x000f_ffff_ffff_f000;
/// With page-table isolation, the user's top-level table is the page after the kernel's.
pub(crate) const PTI_USER_TABLE: u64 = 1 << 12;

/// One address space. A translation ignores permissions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PageTables {
    pub root: PhysAddr,
    pub five_levels: bool,
}

impl PageTables {
    pub fn from_cr3(cr3: u64, five_levels: bool) -> Self {
        Self {
            root: PhysAddr(cr3 & FRAME),
            five_levels,
        }
    }

    pub fn translate<M: PhysicalMemory + ?Sized>(
        self,
        memory: &M,
        at: VirtAddr,
    ) -> Option<PhysAddr> {
        through_directory(memory, self.directory_entry(memory, at)?, at)
    }

    /// By the page's own entry, which must map 2 MiB or less.
    pub fn is_read_only<M: PhysicalMemory + ?Sized>(self, memory: &M, at: VirtAddr) -> bool {
        let leaf = self
            .directory_entry(memory, at)
            .and_then(|pde| match pde & LARGE_PAGE {
                0 => entry(memory, pde, at, 12),
                _ => Some(pde),
            });
        leaf.is_some_and(|it| it & WRITABLE == 0)
    }

    /// What maps the 2 MiB around `at`: a table, or a large page, which may be part of a huge one.
    #[inline(always)]
    fn directory_entry<M: PhysicalMemory + ?Sized>(self, memory: &M, at: VirtAddr) -> Option<u64> {
        let unused_bits = if self.five_levels { 7 } else { 16 };
        if (at.0.cast_signed() << unused_bits >> unused_bits).cast_unsigned() != at.0 {
            return None;
        }
        let pml4 = if self.five_levels {
            entry(memory, self.root.0, at, 48)?
        } else {
            self.root.0
        };
        let pdpte = entry(memory, entry(memory, pml4, at, 39)?, at, 30)?;
        if pdpte & LARGE_PAGE != 0 {
            return Some(in_page(pdpte, at, 30).0 & FRAME | LARGE_PAGE | PRESENT);
        }
        entry(memory, pdpte, at, 21)
    }
}

#[inline]
fn entry<M: PhysicalMemory + ?Sized>(
    memory: &M,
    table: u64,
    at: VirtAddr,
    shift: u32,
) -> Option<u64> {
    let entry = memory.read_u64(PhysAddr((table & FRAME) + (at.0 >> shift & 511) * 8))?;
    (entry & PRESENT != 0).then_some(entry)
}

#[inline]
fn in_page(entry: u64, at: VirtAddr, shift: u32) -> PhysAddr {
    let within = (1 << shift) - 1;
    PhysAddr(entry & FRAME & !within | at.0 & within)
}

#[inline(always)]
fn through_directory<M: PhysicalMemory + ?Sized>(
    memory: &M,
    pde: u64,
    at: VirtAddr,
) -> Option<PhysAddr> {
    if pde & LARGE_PAGE != 0 {
        return Some(in_page(pde, at, 21));
    }
    Some(in_page(entry(memory, pde, at, 12)?, at, 12))
}

/// The directory entries that were last used for user addresses, which spare reads all over a heap three
/// of four levels. It lives no longer than one walk.
pub(crate) struct LastTables([Cell<(u64, u64)>; 64]);

impl Default for LastTables {
    #[inline]
    fn default() -> Self {
        Self([const { Cell::new((0, 0)) }; 64])
    }
}

impl LastTables {
    /// The slot for `at`, and the key that it holds while it is in use for that.
    #[inline]
    fn slot(&self, at: VirtAddr) -> (&Cell<(u64, u64)>, u64) {
        let key = at.0 | ((1 << 21) - 1);
        (
            &self.0[index(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58)],
            key,
        )
    }

    /// Only if its directory entry is at hand. It calls nothing, so its caller need save no registers.
    #[inline(always)]
    pub fn recall<M: PhysicalMemory + ?Sized>(&self, memory: &M, at: VirtAddr) -> Option<PhysAddr> {
        let (slot, key) = self.slot(at);
        let (held, entry) = slot.get();
        (held == key).then(|| through_directory(memory, entry, at))?
    }

    #[inline(always)]
    pub fn translate<M: PhysicalMemory + ?Sized>(
        &self,
        tables: PageTables,
        memory: &M,
        at: VirtAddr,
    ) -> Option<PhysAddr> {
        let (slot, key) = self.slot(at);
        if slot.get().0 != key {
            let entry = tables.directory_entry(memory, at);
            slot.set((key, entry.filter(|_| !at.is_kernel())?));
        }
        through_directory(memory, slot.get().1, at)
    }
}

/// The last page that was translated. It lives no longer than one walk.
#[derive(Clone, Copy)]
pub(crate) struct LastPage {
    page: u64,
    frame: PhysAddr,
}

impl LastPage {
    pub const NONE: Self = Self {
        page: u64::MAX,
        frame: PhysAddr(0),
    };

    pub fn new(at: VirtAddr, translated: PhysAddr) -> Self {
        Self {
            page: at.0 & !PAGE_MASK,
            frame: PhysAddr(translated.0 & !PAGE_MASK),
        }
    }

    #[inline]
    pub fn translate(self, at: VirtAddr) -> Option<PhysAddr> {
        (at.0 & !PAGE_MASK == self.page).then(|| self.frame.plus(at.0 & PAGE_MASK))
    }
}

/// Fills `into` from `at`, asking `read` for one page's share at a time.
pub(crate) fn read_by_page(
    mut at: VirtAddr,
    mut into: &mut [u8],
    mut read: impl FnMut(VirtAddr, &mut [u8]) -> Option<()>,
) -> Option<()> {
    while !into.is_empty() {
        let in_page = left_in_page(at).min(into.len());
        let (now, later) = into.split_at_mut(in_page);
        read(at, now)?;
        (at, into) = (at.plus(in_page as u64), later);
    }
    Some(())
}

/// The bytes from `at` to the end of its page.
pub(crate) fn left_in_page(at: VirtAddr) -> usize {
    PAGE_SIZE - (at.0 & PAGE_MASK) as usize
}

/// Whether a word at `at` lies within one page.
#[inline]
pub(crate) fn word_fits_page(at: VirtAddr) -> bool {
    at.0 & PAGE_MASK <= PAGE_MASK - 7
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Memory whose pages 0, 1, 2 and so on are tables that lead to `leaf` for `at`.
    fn tables(at: u64, shifts: &[u32], leaf: u64) -> Vec<u8> {
        let mut memory = vec![0; 5 * PAGE_SIZE];
        for (level, shift) in shifts.iter().enumerate() {
            let next = (level as u64 + 1) << 12 | PRESENT;
            let entry = if level + 1 == shifts.len() {
                leaf
            } else {
                next
            };
            let slot = level * PAGE_SIZE + (at >> shift & 511) as usize * 8;
            memory[slot..slot + 8].copy_from_slice(&entry.to_le_bytes());
        }
        memory
    }

    fn translate(memory: &[u8], five_levels: bool, at: u64) -> Option<u64> {
        // The PCID and the no-flush bit are no part of the address.
        // No flush, both of LAM's bits, and a PCID.
        let tables = PageTables::from_cr3(7 << 61 | 0x805, five_levels);
        tables
            .translate(memory, VirtAddr(at))
            .map(|physical| physical.0)
    }

    #[test]
    fn pages_of_each_size() {
        const AT: u64 = 0xffff_8881_2345_6789;
        const NO_EXECUTE: u64 = 1 << 63;
        const LARGE_PAT: u64 = 1 << 12;
        let small = tables(
            AT,
            &[39, 30, 21, 12],
            NO_EXECUTE | 0x7000 | LARGE_PAGE | PRESENT,
        );
        assert_eq!(translate(&small, false, AT), Some(0x7789));
        let large = tables(
            AT,
            &[39, 30, 21],
            0x80_0000 | LARGE_PAT | LARGE_PAGE | PRESENT,
        );
        assert_eq!(translate(&large, false, AT), Some(0x85_6789));
        let huge = tables(AT, &[39, 30], 0x1_4000_0000 | LARGE_PAGE | PRESENT);
        assert_eq!(translate(&huge, false, AT), Some(0x1_6345_6789));
    }

    #[test]
    fn five_levels_reach_what_four_cannot_name() {
        const AT: u64 = 0xff11_0000_0000_1234;
        let five = tables(AT, &[48, 39, 30, 21, 12], 0x9000 | PRESENT);
        assert_eq!(translate(&five, true, AT), Some(0x9234));
        let four = tables(AT, &[39, 30, 21, 12], 0x9000 | PRESENT);
        assert_eq!(translate(&four, false, AT), None);
    }

    #[test]
    fn an_absent_page_is_not_followed() {
        assert_eq!(
            translate(&tables(0x1000, &[39, 30, 21, 12], 0x9000), false, 0x1000),
            None
        );
    }
}
