//! Looks up an address in the maple tree that holds a process's mappings.

use super::KernelView;
use crate::image::layout::MappingLayout;
use crate::{PhysicalMemory, VirtAddr};

/// Far above what 2^31 mappings need.
const MAX_HEIGHT: usize = 16;

const LEAF: u64 = 1;
const RANGE: u64 = 2;
const ALLOCATION_RANGE: u64 = 3;

/// The entry for `key`. Another vCPU may be changing the tree, so the caller must check it.
pub(super) fn lookup<M: PhysicalMemory + ?Sized>(
    view: &KernelView<M>,
    layout: &MappingLayout,
    mm: VirtAddr,
    key: u64,
) -> Option<VirtAddr> {
    let mut entry = view.u64(mm.plus(layout.mm_tree_root))?;
    for _ in 0..MAX_HEIGHT {
        let kind = entry >> 3 & 0xf;
        let shape = match kind {
            LEAF | RANGE => layout.range_node,
            ALLOCATION_RANGE => layout.allocation_node,
            _ => return None,
        };
        // Nodes are aligned to their size, so each lies within a page.
        let node = view.translate(VirtAddr(entry & !0xff))?;
        let mut pivot = u64::from(shape.pivots);
        while pivot < shape.slots.into() {
            // A pivot is the last key of its slot. The slot that reaches the node's end has none.
            match view.memory.read_u64(node.plus(pivot))? {
                last if last >= key || last == 0 && pivot != shape.pivots.into() => break,
                _ => pivot += 8,
            }
        }
        entry = view
            .memory
            .read_u64(node.plus(u64::from(shape.slots) + pivot - u64::from(shape.pivots)))?;
        if kind == LEAF {
            return (entry != 0).then_some(VirtAddr(entry));
        }
    }
    None
}
