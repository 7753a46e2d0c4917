//! What translated code calls.

use std::ffi::{c_uint, c_void};

use simulator::{Access, Block, Emulator};

use crate::qemu::{MemoryInfo, PluginId};
use crate::state::{Hot, cold, hot};
use crate::steps;

#[derive(Clone, Copy)]
struct Qemu;

impl Emulator for Qemu {
    fn code_address(self) -> Option<u64> {
        // SAFETY: the hooks that pass a `Qemu` hold the hot state alone.
        unsafe { cold() }.machine.as_ref()?.rip.read()
    }

    fn stop(self) {
        // SAFETY: as above.
        if let Err(error) = unsafe { cold() }.monitor.raise_nmi() {
            eprintln!("the simulator cannot stop the guest: {error}");
            std::process::abort();
        }
    }
}

/// What the hook of an access is told of its instruction, in one word.
#[derive(Clone, Copy)]
pub struct Site(pub usize);

impl Site {
    pub fn new(distance: usize, reach: u8) -> Self {
        Self(distance << u8::BITS | usize::from(reach))
    }

    fn reach(self) -> u8 {
        self.0.to_le_bytes()[0]
    }
}

#[derive(Clone, Copy)]
struct MemoryAccess(MemoryInfo, Site);

impl Access for MemoryAccess {
    fn bytes(self) -> u64 {
        self.0.bytes()
    }

    fn is_store(self) -> bool {
        self.0.is_store()
    }

    fn physical(self, address: u64) -> Option<u64> {
        self.0.physical(address)
    }

    fn distance(self) -> u64 {
        (self.1.0 >> u8::BITS) as u64
    }
}

impl Hot {
    #[inline(always)]
    fn unfinished(&mut self) -> &mut usize {
        // SAFETY: it is set before the guest is first entered, and translated code stands still.
        unsafe { &mut *self.unfinished }
    }
}

pub extern "C" fn block_entered<const LINES: u64, const BRANCHES: bool>(
    cpu: c_uint,
    block: *const c_void,
) {
    // SAFETY: this is a hook.
    let hot = unsafe { hot() };
    if *hot.unfinished() != 0 {
        return block_entered_after_fault::<LINES, BRANCHES>(cpu, block);
    }
    // SAFETY: it was registered with a block, which is freed only along with the code that calls it.
    let block = unsafe { &*block.cast::<Block>() };
    hot.simulator.enter::<LINES, BRANCHES>(block, Qemu);
}

/// Apart, so that the usual way saves no registers.
#[cold]
#[inline(never)]
extern "C" fn block_entered_after_fault<const LINES: u64, const BRANCHES: bool>(
    cpu: c_uint,
    block: *const c_void,
) {
    // SAFETY: the caller has no more use for the state.
    let hot = unsafe { hot() };
    let unfinished = std::mem::take(hot.unfinished());
    hot.simulator.abandon_block(unfinished);
    block_entered::<LINES, BRANCHES>(cpu, block);
}

pub extern "C" fn memory_accessed(_: c_uint, info: MemoryInfo, address: u64, site: usize) {
    let (site, access) = (Site(site), MemoryAccess(info, Site(site)));
    // SAFETY: this is a hook.
    (unsafe { hot() }.simulator).access(address, site.reach(), access, Qemu);
}

pub extern "C" fn memory_remapped(_: c_uint, _: *const c_void) {
    // SAFETY: this is a hook.
    unsafe { hot() }.simulator.forget_translations();
}

/// `VMLOAD` comes before `VMRUN`, and replaces the thread pointer with the guest's.
pub extern "C" fn guest_state_loading(_: c_uint, _: *const c_void) {
    // SAFETY: this is a hook.
    let cold = unsafe { cold() };
    let thread = cold.machine.as_ref().and_then(|it| it.fs_base.read());
    cold.thread = thread.unwrap_or(0);
}

pub extern "C" fn guest_entered(_: c_uint, _: *const c_void) {
    // SAFETY: this is a hook.
    let (hot, cold) = unsafe { (hot(), cold()) };
    cold.is_in_guest = true;
    (hot.simulator).resume(cold.board.vcpu_of(cold.thread).unwrap_or(u8::MAX));
    steps::guest_entered(hot, cold);
}

pub extern "C" fn guest_left(_: c_uint, _: *const c_void) {
    // SAFETY: this is a hook.
    let (hot, cold) = unsafe { (hot(), cold()) };
    cold.is_in_guest = false;
    let unfinished = std::mem::take(hot.unfinished());
    hot.simulator.suspend(unfinished);
}

/// QEMU has dropped all its translations.
pub extern "C" fn blocks_flushed(_: PluginId) {
    // SAFETY: this is a hook.
    let (hot, cold) = unsafe { (hot(), cold()) };
    hot.simulator.forget_blocks();
    for block in cold.blocks.drain(..) {
        // SAFETY: it was a box, and both the code and the simulator have let go of it.
        drop(unsafe { Box::from_raw(block) });
    }
}
