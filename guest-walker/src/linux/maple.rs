//! Looks up an address in the maple tree that holds a process's mappings.

use super::KernelView;
use crate::image::layout::MapleLayout;
use crate::{PhysicalMemory, VirtAddr};

/// Far above what 2^31 mappings need.
const MAX_HEIGHT: usize = 16;

const LEAF: u64 = 1;
const RANGE: u64 = 2;
const ALLOCATION_RANGE: u64 = 3;

/// The entry for `key`, if it has one, and the last key with the same. Another vCPU may be changing the
/// tree, so the caller must check them.
#[inline]
pub(super) fn lookup<M: PhysicalMemory + ?Sized>(
    view: &KernelView<M>,
    layout: &MapleLayout,
    mm: VirtAddr,
    key: u64,
) -> Option<(Option<VirtAddr>, u64)> {
    let mut entry = view.u64(mm.plus(layout.mm_root))?;
    let mut range_last = u64::MAX;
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
                last if last >= key => {
                    range_last = last;
                    break;
                }
                0 if pivot != u64::from(shape.pivots) => break,
                _ => pivot += 8,
            }
        }
        entry = view
            .memory
            .read_u64(node.plus(u64::from(shape.slots) + pivot - u64::from(shape.pivots)))?;
        if kind == LEAF {
            return Some(((entry != 0).then_some(VirtAddr(entry)), range_last));
        }
    }
    None
}
