//! One CPU's ring of perf records.

use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use nix::sys::mman::{MapFlags, ProtFlags, mmap};
use perf_event_open_sys::bindings::{perf_event_attr, perf_event_mmap_page};

use crate::fields::Fields;

const PAGE: usize = 4096;
const HEADER: usize = 8;
/// The pid, the tid and the time, which end every record but a sample.
const TRAILER: usize = 16;

pub struct Record<'a> {
    pub kind: u32,
    pub misc: u32,
    pub body: Fields<'a>,
}

impl Record<'_> {
    /// The pid and tid that were running, and the time.
    pub fn origin(&self) -> (u32, u32, u64) {
        let start = self.body.0.len().saturating_sub(TRAILER);
        (
            self.body.u32(start),
            self.body.u32(start + 4),
            self.body.u64(start + 8),
        )
    }
}

/// It stays mapped for the rest of the agent's life.
pub struct Ring {
    pub event: File,
    control: NonNull<perf_event_mmap_page>,
    size: usize,
    copy: Vec<u8>,
}

impl Ring {
    /// The descriptor becomes readable when the ring is half full. `size` is a power of two.
    pub fn open(attributes: perf_event_attr, cpu: i32, size: usize) -> Result<Self> {
        let event = super::open(attributes, cpu, None)?;
        let length = NonZeroUsize::try_from(PAGE + size)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so no existing mapping is touched.
        let control =
            unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, &event, 0) }?.cast();
        Ok(Self {
            event,
            control,
            size,
            copy: Vec::new(),
        })
    }

    /// Takes the records written since the last call.
    pub fn drain(&mut self) -> impl Iterator<Item = Record<'_>> {
        let control = self.control.as_ptr();
        // SAFETY: both fields are aligned and stay mapped, and the kernel accesses them atomically.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*control).data_head),
                AtomicU64::from_ptr(&raw mut (*control).data_tail),
            )
        };
        let end = head.load(Ordering::Acquire);
        let mut position = tail.load(Ordering::Relaxed);
        self.copy.clear();
        while position < end {
            let offset = usize::try_from(position).unwrap_or(0) % self.size;
            let length = usize::try_from(end - position)
                .unwrap_or(0)
                .min(self.size - offset);
            // SAFETY: this lies in the `size` bytes after the control page, between the tail and
            // the head, where the kernel does not write until the tail moves.
            let part = unsafe {
                std::slice::from_raw_parts(control.cast::<u8>().add(PAGE + offset), length)
            };
            self.copy.extend_from_slice(part);
            position += length as u64;
        }
        tail.store(end, Ordering::Release);

        let mut rest = &self.copy[..];
        std::iter::from_fn(move || {
            let (kind, misc_and_size) = (Fields(rest).u32(0), Fields(rest).u32(4));
            let record = rest.split_off(..(misc_and_size >> 16) as usize)?;
            Some(Record {
                kind,
                misc: misc_and_size & 0xffff,
                body: Fields(record.get(HEADER..)?),
            })
        })
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
