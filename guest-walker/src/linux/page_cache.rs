//! Reads a file's contents out of the guest's page cache.

use super::KernelView;
use super::path::Paths;
use crate::image::layout::PageCacheLayout;
use crate::memory::PAGE_MASK;
use crate::{PAGE_SIZE, PageSource, PhysAddr, PhysicalMemory, VirtAddr};

/// Where the array of `struct page` is in kernels that cannot move it.
const FIXED_VMEMMAP: u64 = 0xffff_ea00_0000_0000;
/// Enough for the largest index, with the smallest nodes.
const MAX_HEIGHT: usize = 16;

/// An open file, by its `struct file`.
pub(super) struct CachedFile<'a, M: ?Sized> {
    pub view: &'a KernelView<'a, M>,
    pub file: VirtAddr,
}

/// XArray entries that are no pointers to pages end in binary 10: nodes, and below 4096 markers.
fn is_internal(entry: u64) -> bool {
    entry & 3 == 2
}

impl<M: PhysicalMemory + ?Sized> CachedFile<'_, M> {
    /// Fills `into`, which must not reach past the page that `offset` is in.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Option<()> {
        self.view.memory.read(
            self.page(offset / PAGE_SIZE as u64)?
                .plus(offset & PAGE_MASK),
            into,
        )
    }

    fn page(&self, index: u64) -> Option<PhysAddr> {
        self.view.cached_page(self.origin()?, index)
    }
}

impl<M: PhysicalMemory + ?Sized> KernelView<'_, M> {
    /// `mapping` is a file's `address_space`.
    pub fn cached_page(&self, mapping: VirtAddr, index: u64) -> Option<PhysAddr> {
        let (view, facts) = (self, &self.tables.facts);
        let layout = facts.layouts.page_cache.as_ref()?;
        let slots = u64::from(layout.node_slot_count);
        let mut entry = view.u64(mapping.plus(layout.mapping_head))?;
        // What is left of the index. In the end, it is the page's place within its folio.
        let (mut rest, mut height) = (index, 0);
        while is_internal(entry) {
            height += 1;
            let node = VirtAddr(entry - 2);
            let shift = view.u32(node.plus(layout.node_shift))? & 0xff;
            let mut slot = rest
                .checked_shr(shift)
                .filter(|&slot| slot < slots && height <= MAX_HEIGHT)?;
            let read = |slot: u64| view.u64(node.plus(layout.node_slots).plus(slot * 8));
            entry = read(slot)?;
            // A large folio fills several slots, and all but the first name that one.
            if is_internal(entry) && entry >> 2 < slot {
                slot = entry >> 2;
                entry = read(slot)?;
            }
            rest -= slot << shift;
        }
        // An odd entry stands for a page that was evicted or swapped out.
        if entry == 0 || entry & 1 == 1 || height == 0 && index != 0 {
            return None;
        }
        let flags = view.u64(VirtAddr(entry).plus(layout.page_flags))?;
        if flags.checked_shr(layout.up_to_date_bit)? & 1 == 0 {
            return None;
        }
        if let Some(member) = layout.huge_page_index {
            let first = view.u64(VirtAddr(entry).plus(member))?;
            rest = index.checked_sub(first).filter(|&rest| rest < 512)?;
        }
        let vmemmap = match facts.landmarks.vmemmap_base {
            Some(variable) => view.u64(view.slid(variable))?,
            None => FIXED_VMEMMAP,
        };
        let first_frame = match entry.checked_sub(vmemmap) {
            Some(distance) => distance.checked_div(layout.page_size.into())?,
            None => self.frame_by_section(entry, flags, layout)?,
        };
        first_frame
            .checked_add(rest)?
            .checked_mul(PAGE_SIZE as u64)
            .map(PhysAddr)
    }

    /// Without `CONFIG_SPARSEMEM_VMEMMAP`, each section of memory has its own array of pages, and the
    /// top of a page's flags is its section's number.
    fn frame_by_section(&self, page: u64, flags: u64, layout: &PageCacheLayout) -> Option<u64> {
        const FRAMES_IN_SECTION: u64 = 1 << 15;
        /// With four levels of page tables, and with five.
        const SECTION_BITS: [u32; 2] = [19, 25];
        let view = self;
        let roots = view.pointer(view.slid(view.tables.facts.landmarks.mem_section?))?;
        let size = u64::from(layout.section_size?);
        let per_root = (PAGE_SIZE as u64)
            .checked_div(size)
            .filter(|&count| count > 0)?;
        SECTION_BITS.into_iter().find_map(|bits| {
            let section = flags >> (64 - bits);
            let root = view.pointer(roots.plus(section / per_root * 8))?;
            // Where the page of frame 0 would be, with flags in the low bits.
            let origin = view.u64(root.plus(section % per_root * size))? & !PAGE_MASK;
            let frame = page
                .wrapping_sub(origin)
                .checked_div(layout.page_size.into())?;
            (frame / FRAMES_IN_SECTION == section).then_some(frame)
        })
    }
}

impl<M: PhysicalMemory + ?Sized> PageSource for CachedFile<'_, M> {
    fn read_page(&self, index: u64, into: &mut [u8; PAGE_SIZE]) -> Option<()> {
        self.view.memory.read(self.page(index)?, into)
    }

    fn origin(&self) -> Option<VirtAddr> {
        let layout = self.view.tables.facts.layouts.page_cache.as_ref()?;
        self.view.pointer(self.file.plus(layout.file_mapping))
    }

    fn stored_path(&self) -> Option<Vec<u8>> {
        Paths::new(self.view)?.within_file_system(self.file)
    }
}
