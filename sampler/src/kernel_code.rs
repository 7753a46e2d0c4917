//! Reads each sampled kernel function once, as the guest's boot-time patching left it.

use guest_walker::VirtAddr;
use rustc_hash::FxHashSet;

use crate::tracer::{Code, Tracer};
use crate::{Machine, Samples};

/// Past this, what was read is forgotten.
const MAX_LEAVES: usize = 64 << 10;

#[derive(Default)]
pub struct KernelCodeCapture {
    leaves: FxHashSet<(u32, u64)>,
    functions: FxHashSet<(u32, u64)>,
}

impl KernelCodeCapture {
    /// Calls `found` with the module, the offset and the code of each new function.
    pub fn capture(
        &mut self,
        samples: Samples,
        tracer: &mut Tracer<impl Machine>,
        mut found: impl FnMut(u32, u64, &[u8]),
    ) {
        tracer.follow_detours();
        let (machine, walker) = (&tracer.shared.machine, &mut tracer.walker);
        if self.leaves.len() >= MAX_LEAVES {
            *self = Self::default();
        }
        for leaf in samples.filter_map(|(_, frames)| frames.first()) {
            if leaf.is_kernel()
                && self.leaves.insert((leaf.module, leaf.offset))
                && let Some(function) =
                    walker.kernel_function(machine, VirtAddr(leaf.address), &mut Code(machine))
                && self.functions.insert((function.module.0, function.offset))
                && let Some(bytes) = walker.kernel_code(machine, &function)
            {
                found(function.module.0, function.offset, &bytes);
            }
        }
    }
}
