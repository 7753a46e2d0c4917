//! Addresses, and the one way this crate sees a guest: reads of its physical memory.

use std::fmt;
use std::sync::atomic::{Ordering, fence};

use serde::{Deserialize, Serialize};

/// The size of the smallest x86 page.
pub const PAGE_SIZE: usize = 4096;
pub(crate) const PAGE_MASK: u64 = PAGE_SIZE as u64 - 1;

/// A guest-physical address.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PhysAddr(pub u64);

/// A guest-virtual address. Arithmetic wraps, since its operands come from the guest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VirtAddr(pub u64);

impl PhysAddr {
    pub(crate) fn plus(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl VirtAddr {
    pub(crate) fn plus(self, bytes: impl Into<u64>) -> Self {
        Self(self.0.wrapping_add(bytes.into()))
    }

    pub(crate) fn minus(self, bytes: impl Into<u64>) -> Self {
        Self(self.0.wrapping_sub(bytes.into()))
    }

    pub(crate) fn offset(self, bytes: impl Into<i64>) -> Self {
        Self(self.0.wrapping_add_signed(bytes.into()))
    }

    /// The distance above `base`. It is huge below `base`, so one comparison tests a range.
    pub(crate) fn above(self, base: Self) -> u64 {
        self.0.wrapping_sub(base.0)
    }

    pub(crate) fn is_kernel(self) -> bool {
        self.0 >> 63 == 1
    }
}

impl fmt::Debug for PhysAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PhysAddr({:#x})", self.0)
    }
}

impl fmt::Debug for VirtAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VirtAddr({:#x})", self.0)
    }
}

/// A guest's RAM. Any address may be asked for; those outside RAM give `None`.
pub trait PhysicalMemory {
    /// Fills `into`. The range never crosses a page boundary.
    fn read(&self, at: PhysAddr, into: &mut [u8]) -> Option<()>;

    /// Reads a little-endian word, which may be unaligned. Nearly all of a walk's reads come
    /// through here, so it pays to inline it.
    fn read_u64(&self, at: PhysAddr) -> Option<u64>;

    /// Has this thread's next reads see the memory as it is from now on. One that keeps copies drops them.
    #[inline]
    fn refresh(&self) {
        fence(Ordering::Acquire);
    }
}

/// RAM that starts at address 0 and has no holes, such as a memory dump.
impl PhysicalMemory for [u8] {
    #[inline]
    fn read(&self, at: PhysAddr, into: &mut [u8]) -> Option<()> {
        into.copy_from_slice(self.get(index(at.0)..)?.get(..into.len())?);
        Some(())
    }

    #[inline]
    fn read_u64(&self, at: PhysAddr) -> Option<u64> {
        Some(u64::from_le_bytes(*self.get(index(at.0)..)?.first_chunk()?))
    }
}

/// An offset as an index. One too large for the host saturates, and so fails its bounds check.
#[inline]
pub(crate) fn index(offset: impl Into<u64>) -> usize {
    usize::try_from(offset.into()).unwrap_or(usize::MAX)
}
