//! Samples as flat bytes, which cost a stopped vCPU no more than a copy.

use guest_walker::{End, Frame, Task};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Immutable, IntoBytes, TryFromBytes)]
#[repr(u8)]
pub enum Mode {
    User,
    #[default]
    Kernel,
    Idle,
    /// Waiting for an event.
    Sleeping,
    /// Waiting uninterruptibly, usually for I/O or a lock.
    Blocked,
    /// Waiting for a CPU.
    Runnable,
}

/// All of a sample but its frames.
#[derive(Clone, Copy, Debug, Default, Immutable, IntoBytes, KnownLayout, TryFromBytes)]
#[repr(C)]
pub struct SampleHeader {
    pub time_ns: u64,
    pub weight: u64,
    pub late_ns: u64,
    pub process_start_ns: u64,
    pub(crate) process_name: [u8; 16],
    pub(crate) thread_name: [u8; 16],
    pub pid: u32,
    pub tid: u32,
    pub event: u16,
    pub(crate) frame_count: u16,
    pub cpu: u8,
    pub mode: Mode,
    pub irqs_off: bool,
    pub(crate) end: u8,
}

/// A [`Frame`] with a fixed layout.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C, packed)]
pub struct SampleFrame {
    pub address: u64,
    pub offset: u64,
    pub module: u32,
    kernel: u16,
    is_return_address: u16,
}

impl SampleFrame {
    pub fn is_kernel(&self) -> bool {
        self.kernel != 0
    }

    pub fn is_return_address(&self) -> bool {
        self.is_return_address != 0
    }
}

impl SampleHeader {
    /// The deepest stack that a sample holds.
    pub const MAX_FRAMES: u16 = u16::MAX;

    pub fn process(&self) -> &[u8] {
        unpadded(&self.process_name)
    }

    pub fn thread(&self) -> &[u8] {
        unpadded(&self.thread_name)
    }

    pub fn end(&self) -> End {
        End::ALL
            .get(usize::from(self.end))
            .copied()
            .unwrap_or(End::BadFrame)
    }

    pub(crate) fn of(task: Option<&Task>) -> Self {
        task.map_or_else(Self::default, |task| Self {
            pid: task.pid,
            tid: task.tid,
            process_start_ns: task.process_start_ns,
            process_name: task.process_name,
            thread_name: task.thread_name,
            ..Self::default()
        })
    }

    pub(crate) fn encoded_size(frames: usize) -> usize {
        size_of::<Self>() + frames * size_of::<SampleFrame>()
    }

    pub(crate) fn encode(mut self, frames: &[Frame], end: End, into: &mut Vec<u8>) {
        self.frame_count = u16::try_from(frames.len()).unwrap_or(Self::MAX_FRAMES);
        self.end = end as u8;
        into.extend_from_slice(self.as_bytes());
        for frame in &frames[..self.frame_count.into()] {
            let flat = SampleFrame {
                address: frame.address,
                offset: frame.offset,
                module: frame.module.0,
                kernel: frame.kernel.into(),
                is_return_address: frame.is_return_address.into(),
            };
            into.extend_from_slice(flat.as_bytes());
        }
    }
}

fn unpadded(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == 0).next().unwrap_or(name)
}

/// Iterates over encoded samples, each with its frames from the leaf up.
#[derive(Clone)]
pub struct Samples<'a>(pub &'a [u8]);

impl<'a> Iterator for Samples<'a> {
    type Item = (SampleHeader, &'a [SampleFrame]);

    fn next(&mut self) -> Option<Self::Item> {
        let (header, rest) = SampleHeader::try_read_from_prefix(self.0).ok()?;
        let (frames, rest) =
            <[SampleFrame]>::ref_from_prefix_with_elems(rest, header.frame_count.into()).ok()?;
        self.0 = rest;
        Some((header, frames))
    }
}
