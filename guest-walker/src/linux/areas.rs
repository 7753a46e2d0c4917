//! A process's mappings as its kernel lists them.

use super::page_cache::CachedFile;
use super::{KernelView, maple, red_black};
use crate::image::layout::{MappingLayout, TreeLayout};
use crate::{Mapping, ModuleId, PAGE_SIZE, PhysicalMemory, VirtAddr};

const VM_EXEC: u64 = 4;
/// Twice what a process may have by default, since the gaps count too.
pub(super) const MAX_RANGES: usize = 1 << 17;

/// A mapping that is not yet identified, and its `struct file` if it has one.
#[derive(Clone, Copy)]
pub(super) struct Area {
    pub mapping: Mapping,
    pub file: Option<VirtAddr>,
}

pub(super) struct Areas<'a, M: ?Sized> {
    pub view: &'a KernelView<'a, M>,
    pub layout: &'a MappingLayout,
    pub mm: VirtAddr,
}

impl<'a, M: PhysicalMemory + ?Sized> Areas<'a, M> {
    /// The kernel never gives two address spaces the same.
    pub fn space(&self) -> Option<u64> {
        self.view.u64(self.mm.plus(self.layout.mm_id))
    }

    #[inline]
    pub fn at(&self, at: VirtAddr) -> Option<Area> {
        let (vma, _) = self.lookup(at.0)?;
        self.read(vma?).filter(|area| area.mapping.contains(at))
    }

    /// Those that start at or after `from`, within so many mappings and gaps.
    pub fn after(
        &self,
        from: VirtAddr,
        ranges: usize,
    ) -> impl Iterator<Item = Area> + use<'_, 'a, M> {
        let mut next = Some(from.0);
        let vmas = std::iter::from_fn(move || {
            let (vma, last) = self.lookup(next?)?;
            next = last.checked_add(1).filter(|&after| Some(after) > next);
            Some(vma)
        });
        (vmas.take(ranges).filter_map(|vma| self.read(vma?)))
            .filter(move |it| it.mapping.start >= from)
    }

    /// `area`, and those below it as far as the first gap.
    pub fn downwards(&self, area: Area) -> impl Iterator<Item = Area> + use<'_, 'a, M> {
        std::iter::successors(Some(area), |above| self.at(above.mapping.start.minus(1u32)))
    }

    pub fn contents(&self, file: VirtAddr) -> CachedFile<'a, M> {
        CachedFile {
            view: self.view,
            file,
        }
    }

    #[inline]
    fn lookup(&self, key: u64) -> Option<(Option<VirtAddr>, u64)> {
        match &self.layout.tree {
            TreeLayout::Maple(tree) => maple::lookup(self.view, tree, self.mm, key),
            TreeLayout::RedBlack(tree) => {
                red_black::lookup(self.view, (self.layout, tree), self.mm, key)
            }
        }
    }

    #[inline]
    fn read(&self, vma: VirtAddr) -> Option<Area> {
        let member = |offset: u32| self.view.u64(vma.plus(offset));
        let mapping = Mapping {
            start: VirtAddr(member(self.layout.vma_start)?),
            end: VirtAddr(member(self.layout.vma_end)?),
            executable: member(self.layout.vma_flags)? & VM_EXEC != 0,
            file_offset: member(self.layout.vma_page_offset)?.wrapping_mul(PAGE_SIZE as u64),
            module: ModuleId::UNKNOWN,
            table: None,
        };
        let file = self.view.pointer(vma.plus(self.layout.vma_file));
        Some(Area { mapping, file })
    }
}
