//! The guest's RAM, read only through volatile accesses.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use vm_memory::{
    Bytes, GuestAddress, GuestMemory, GuestMemoryMmap, GuestMemoryRegion, GuestRegionMmap,
    MmapRegion, VolatileMemory,
};

use crate::error::{BoxedError, Error, Result};
use crate::layout::{DEVICE_HOLE, HUGE_PAGE_SIZE, PAGE_SIZE};

/// RAM from address 0 up to the device hole, and the rest from 4 GiB.
#[derive(Clone)]
pub struct GuestRam {
    /// Valid only while a clone of this value lives.
    pub(crate) regions: Arc<GuestMemoryMmap>,
    // The same mappings again: a read then costs one comparison, not a search.
    low: Arc<GuestRegionMmap>,
    high: Option<Arc<GuestRegionMmap>>,
    /// The memory that the regions point into, and do not own.
    _backing: Arc<MmapRegion>,
}

impl GuestRam {
    /// Maps `bytes` of zeroed RAM, rounded up to a whole huge page.
    pub fn new(bytes: u64) -> Result<Self> {
        Self::map(bytes).map_err(|cause| Error::Allocation {
            mib: bytes >> 20,
            cause,
        })
    }

    fn map(bytes: u64) -> Result<Self, BoxedError> {
        let total = bytes
            .max(1)
            .div_ceil(HUGE_PAGE_SIZE)
            .saturating_mul(HUGE_PAGE_SIZE);
        // KVM maps a huge page only if it is aligned on the host too, and before 6.7 Linux aligns
        // a mapping to small pages alone.
        let slack = HUGE_PAGE_SIZE - PAGE_SIZE;
        let backing = MmapRegion::new(usize::try_from(total.saturating_add(slack))?)?;
        let padding = backing.as_ptr().align_offset(HUGE_PAGE_SIZE.try_into()?);
        let low = region_in(&backing, padding, 0, total.min(DEVICE_HOLE.start))?;
        let rest = total - low.len();
        let high = (rest > 0)
            .then(|| region_in(&backing, padding + low.size(), DEVICE_HOLE.end, rest))
            .transpose()?;
        let all = [low.clone()].into_iter().chain(high.clone()).collect();
        Ok(Self {
            regions: Arc::new(GuestMemoryMmap::from_arc_regions(all)?),
            low,
            high,
            _backing: Arc::new(backing),
        })
    }

    #[inline]
    fn locate(&self, address: u64) -> Option<(&MmapRegion, usize)> {
        let (mapping, offset) = match address.checked_sub(DEVICE_HOLE.end) {
            None => (&self.low, address),
            Some(offset) => (self.high.as_ref()?, offset),
        };
        Some((&**mapping, usize::try_from(offset).ok()?))
    }

    /// The eight bytes at a guest-physical address, if they are RAM.
    #[inline]
    pub fn read_u64(&self, address: u64) -> Option<u64> {
        // A walk reads hundreds of words, so the bounds check is also what tells the two regions apart.
        match self.low.get_ref::<u64>(usize::try_from(address).ok()?) {
            Ok(word) => Some(word.load()),
            Err(_) => self.read_high_u64(address),
        }
    }

    #[inline]
    fn read_high_u64(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(DEVICE_HOLE.end)?).ok()?;
        Some(self.high.as_ref()?.get_ref::<u64>(offset).ok()?.load())
    }

    /// Fills `into` from a guest-physical address, if the whole range is RAM.
    #[inline]
    pub fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let (mapping, offset) = self.locate(address)?;
        mapping.get_slice(offset, into.len()).ok()?.copy_to(into);
        Some(())
    }

    /// Stores `bytes` at a guest-physical address, if the whole range is RAM.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        let (mapping, offset) = self.locate(address)?;
        mapping
            .get_slice(offset, bytes.len())
            .ok()?
            .copy_from(bytes);
        Some(())
    }

    /// Stores a byte over itself, without undoing a store by the guest, and returns it.
    pub fn rewrite(&self, address: u64) -> Option<u8> {
        let (mapping, offset) = self.locate(address)?;
        let byte = mapping.get_atomic_ref::<AtomicU8>(offset).ok()?;
        byte.fetch_update(Ordering::SeqCst, Ordering::SeqCst, Some)
            .ok()
    }

    /// Stores a structure that booting needs.
    pub(crate) fn place(&self, address: GuestAddress, bytes: &[u8]) -> Result<()> {
        self.regions
            .write_slice(bytes, address)
            .map_err(|_| Error::TooLittleMemory)
    }

    /// The first address past the RAM below the device hole.
    pub(crate) fn low_end(&self) -> u64 {
        self.low.len()
    }

    /// Each region's first address and size.
    pub(crate) fn extents(&self) -> impl Iterator<Item = (u64, u64)> {
        self.regions
            .iter()
            .map(|region| (region.start_addr().0, region.len()))
    }
}

/// The guest's RAM from `start`, which lies at `offset` in `backing`.
fn region_in(
    backing: &MmapRegion,
    offset: usize,
    start: u64,
    bytes: u64,
) -> Result<Arc<GuestRegionMmap>, BoxedError> {
    let size = usize::try_from(bytes)?;
    let address = backing.get_slice(offset, size)?.ptr_guard_mut().as_ptr();
    // SAFETY: vm-memory cannot align a mapping itself. The range lies inside `backing`, which
    // `GuestRam` keeps for as long as the region, and the advice changes no content.
    let mapping = unsafe {
        // Huge pages spare the guest 511 of 512 nested page faults; a refusal is harmless.
        libc::madvise(address.cast(), size, libc::MADV_HUGEPAGE);
        MmapRegion::build_raw(address, size, backing.prot(), backing.flags())?
    };
    let region = GuestRegionMmap::new(mapping, GuestAddress(start));
    Ok(Arc::new(region.ok_or("it exceeds the address space")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ram_continues_above_the_device_hole() {
        let ram = GuestRam::new(5 << 30).unwrap();
        assert_eq!(
            ram.extents().collect::<Vec<_>>(),
            [(0, 3 << 30), (4 << 30, 2 << 30)]
        );
        ram.write((6 << 30) - 8, &7u64.to_le_bytes()).unwrap();
        assert_eq!(ram.read_u64((6 << 30) - 8), Some(7));
        for outside in [
            (3 << 30) - 7,
            3 << 30,
            (4 << 30) - 1,
            (6 << 30) - 7,
            u64::MAX,
        ] {
            assert_eq!(ram.read_u64(outside), None, "{outside:#x}");
            assert_eq!(ram.read(outside, &mut [0; 8]), None, "{outside:#x}");
        }
    }
}
