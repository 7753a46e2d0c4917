//! Counts the allocations that the current thread makes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static COUNT: Cell<u64> = const { Cell::new(0) });

/// A binary that uses [`during`] makes this its global allocator.
pub struct Counting;

// SAFETY: every request is passed on unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub fn during(work: impl FnOnce()) -> u64 {
    let start = COUNT.get();
    drop(std::hint::black_box(Box::new(0)));
    assert_eq!(
        COUNT.get(),
        start + 1,
        "the counting allocator is not in use"
    );
    work();
    COUNT.get() - start - 1
}
