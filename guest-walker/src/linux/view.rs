//! Reads of kernel memory, for the length of one walk.

use std::cell::Cell;

use crate::flat::until_nul;
use crate::paging::{LastPage, PageTables, left_in_page, read_by_page, word_fits_page};
use crate::{KernelTables, PhysAddr, PhysicalMemory, VirtAddr};

/// Addresses that map to consecutive physical ones, and so need no page walk.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Linear {
    pub start: VirtAddr,
    pub length: u64,
    pub physical: PhysAddr,
}

impl Linear {
    #[inline]
    fn translate(self, at: VirtAddr) -> Option<PhysAddr> {
        (at.above(self.start) < self.length).then(|| self.physical.plus(at.above(self.start)))
    }
}

/// How kernel addresses are translated.
#[derive(Clone, Copy, Debug)]
pub(super) struct KernelSpace {
    pub page_tables: PageTables,
    /// What is added to a link address.
    pub slide: u64,
    pub image: Linear,
    pub direct_map: Linear,
}

pub(crate) struct KernelView<'a, M: ?Sized> {
    pub memory: &'a M,
    pub tables: &'a KernelTables,
    pub(super) space: KernelSpace,
    last_page: Cell<LastPage>,
}

impl<'a, M: PhysicalMemory + ?Sized> KernelView<'a, M> {
    pub(super) fn new(memory: &'a M, tables: &'a KernelTables, space: KernelSpace) -> Self {
        Self {
            memory,
            tables,
            space,
            last_page: Cell::new(LastPage::NONE),
        }
    }

    /// Where something in the kernel's image is at run time.
    pub fn slid(&self, link_address: u64) -> VirtAddr {
        VirtAddr(link_address.wrapping_add(self.space.slide))
    }

    pub fn link_address(&self, at: VirtAddr) -> u64 {
        at.0.wrapping_sub(self.space.slide)
    }

    /// One CPU's copy of a variable. Before 6.15, these were linked from zero and did not slide.
    pub fn per_cpu(&self, base: u64, link_address: u64) -> VirtAddr {
        let variable = VirtAddr(link_address);
        if variable.is_kernel() {
            self.slid(link_address)
        } else {
            variable
        }
        .plus(base)
    }

    #[inline]
    pub fn translate(&self, at: VirtAddr) -> Option<PhysAddr> {
        (self.translate_quickly(at)).or_else(|| self.translate_slowly(at))
    }

    #[inline(always)]
    fn translate_quickly(&self, at: VirtAddr) -> Option<PhysAddr> {
        (self.space.direct_map.translate(at)).or_else(|| self.last_page.get().translate(at))
    }

    #[inline(never)]
    fn translate_slowly(&self, at: VirtAddr) -> Option<PhysAddr> {
        self.space.image.translate(at).or_else(|| {
            let physical = self.space.page_tables.translate(self.memory, at)?;
            self.last_page.set(LastPage::new(at, physical));
            Some(physical)
        })
    }

    /// By the page tables, which a translation in the direct map would not ask.
    pub fn maps_directly(&self, at: PhysAddr) -> bool {
        let KernelSpace {
            page_tables,
            direct_map,
            ..
        } = self.space;
        page_tables.translate(self.memory, direct_map.start.plus(at.0)) == Some(at)
    }

    pub fn read(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        read_by_page(at, into, |at, part| {
            self.memory.read(self.translate(at)?, part)
        })
    }

    #[inline(never)]
    pub fn array<const N: usize>(&self, at: VirtAddr) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(at, &mut bytes).map(|()| bytes)
    }

    #[inline(always)]
    pub fn u64(&self, at: VirtAddr) -> Option<u64> {
        match self.translate_quickly(at) {
            Some(physical) if word_fits_page(at) => self.memory.read_u64(physical),
            _ => self.u64_slowly(at),
        }
    }

    #[cold]
    fn u64_slowly(&self, at: VirtAddr) -> Option<u64> {
        if word_fits_page(at) {
            self.memory.read_u64(self.translate_slowly(at)?)
        } else {
            self.array(at).map(u64::from_le_bytes)
        }
    }

    #[inline(always)]
    pub fn u32(&self, at: VirtAddr) -> Option<u32> {
        if word_fits_page(at) {
            self.u64(at).map(|word| (word & 0xffff_ffff) as u32)
        } else {
            self.array(at).map(u32::from_le_bytes)
        }
    }

    /// A pointer that is not null.
    #[inline(always)]
    pub fn pointer(&self, at: VirtAddr) -> Option<VirtAddr> {
        self.u64(at).filter(|&value| value != 0).map(VirtAddr)
    }

    /// A C string, cut at `limit` bytes.
    pub fn string(&self, at: VirtAddr, limit: usize) -> Option<String> {
        let mut bytes = vec![0; limit];
        // It may end just before a page that is not mapped.
        let in_page = limit.min(left_in_page(at));
        self.read(at, &mut bytes[..in_page])?;
        if !bytes[..in_page].contains(&0) {
            self.read(at, &mut bytes)?;
        }
        Some(String::from_utf8_lossy(until_nul(&bytes)).into_owned())
    }

    /// The nodes of a circular list, but for its head, and at most `limit` of them.
    pub fn list(&self, head: VirtAddr, limit: usize) -> impl Iterator<Item = VirtAddr> {
        std::iter::successors(self.pointer(head), |&node| self.pointer(node))
            .take_while(move |&node| node != head)
            .take(limit)
    }

    /// Whether `node` is on a list: the next one points back to it.
    pub fn is_linked(&self, node: VirtAddr) -> bool {
        self.pointer(node)
            .and_then(|next| self.pointer(next.plus(8u32)))
            == Some(node)
    }
}
