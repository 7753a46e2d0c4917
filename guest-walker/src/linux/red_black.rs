//! Looks up an address in the red-black tree that held a process's mappings before Linux 6.1.

use super::KernelView;
use crate::image::layout::{MappingLayout, RedBlackLayout};
use crate::{PhysicalMemory, VirtAddr};

/// Such a tree of 2^31 mappings is no higher.
const MAX_HEIGHT: usize = 64;

/// As [`maple::lookup`](super::maple::lookup).
pub(super) fn lookup<M: PhysicalMemory + ?Sized>(
    view: &KernelView<M>,
    (layout, tree): (&MappingLayout, &RedBlackLayout),
    mm: VirtAddr,
    key: u64,
) -> Option<(Option<VirtAddr>, u64)> {
    let (mut link, mut gap_last) = (mm.plus(tree.mm_root), u64::MAX);
    for _ in 0..MAX_HEIGHT {
        let node = match view.u64(link)? {
            0 => return Some((None, gap_last)),
            node => VirtAddr(node),
        };
        let vma = node.minus(tree.vma_node);
        let (start, end) = (
            view.u64(vma.plus(layout.vma_start))?,
            view.u64(vma.plus(layout.vma_end))?,
        );
        if key < start {
            (link, gap_last) = (node.plus(tree.left), start - 1);
        } else if key >= end {
            link = node.plus(tree.right);
        } else {
            return Some((Some(vma), end - 1));
        }
    }
    None
}
