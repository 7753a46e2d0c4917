//! Samples as flat bytes, which cost a stopped vCPU no more than a copy.

use guest_walker::{End, Frame, Task};
use runtimes::{Role, ScriptFrame, SiteKey};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::stack::Stack;

/// In a header's `end`, beside the native walk's.
const HAS_UNREADABLE: u8 = 0x80;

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

/// A [`Frame`] or a [`ScriptFrame`] with a fixed layout. The latter come after their host.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C, packed)]
pub struct SampleFrame {
    pub address: u64,
    /// Or the key of its site.
    pub offset: u64,
    pub module: u32,
    kernel: u8,
    is_return_address: u8,
    /// One more than its [`Role`], if it has a site.
    role: u16,
}

impl SampleFrame {
    pub fn is_kernel(&self) -> bool {
        self.kernel != 0
    }

    pub fn is_return_address(&self) -> bool {
        self.is_return_address != 0
    }

    /// A stub is a native frame as well, and has its address.
    pub fn script(&self) -> Option<(SiteKey, Role)> {
        let roles = [Role::Function, Role::Inlined, Role::Stub];
        let role = roles.into_iter().find(|&it| it as u16 + 1 == self.role)?;
        Some((SiteKey(self.offset), role))
    }

    fn native(frame: &Frame) -> Self {
        Self {
            address: frame.address,
            offset: frame.offset,
            module: frame.module.0,
            kernel: frame.kernel.into(),
            is_return_address: frame.is_return_address.into(),
            role: 0,
        }
    }

    fn with_site(self, script: &ScriptFrame) -> Self {
        Self {
            offset: script.site.0,
            role: script.role as u16 + 1,
            ..self
        }
    }
}

type Slot = [u8; size_of::<SampleFrame>()];

/// Fills as many of `slots` as it gives. There must be one for each frame of either kind.
fn interleave(stack: &Stack, slots: &mut [Slot]) -> usize {
    let (mut filled, mut hosts) = (0, 0);
    for script in &stack.scripts {
        let is_new_host = hosts <= script.host;
        while hosts <= script.host
            && let Some(frame) = stack.frames.get(hosts)
        {
            slots[filled] = zerocopy::transmute!(SampleFrame::native(frame));
            (filled, hosts) = (filled + 1, hosts + 1);
        }
        if script.role != Role::Stub {
            slots[filled] = zerocopy::transmute!(SampleFrame::new_zeroed().with_site(script));
            filled += 1;
        } else if is_new_host && let Some(host) = stack.frames.get(script.host) {
            slots[filled - 1] = zerocopy::transmute!(SampleFrame::native(host).with_site(script));
        }
    }
    let rest = &stack.frames[hosts..];
    for (slot, frame) in slots[filled..].iter_mut().zip(rest) {
        *slot = zerocopy::transmute!(SampleFrame::native(frame));
    }
    filled + rest.len()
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

    /// Of the native walk.
    pub fn end(&self) -> End {
        End::ALL
            .get(usize::from(self.end & !HAS_UNREADABLE))
            .copied()
            .unwrap_or(End::BadFrame)
    }

    /// Whether a script has frames that could not be read.
    pub fn has_unreadable(&self) -> bool {
        self.end & HAS_UNREADABLE != 0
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

    /// At most.
    pub(crate) fn encoded_size(stack: &Stack) -> usize {
        size_of::<Self>() + (stack.frames.len() + stack.scripts.len()) * size_of::<SampleFrame>()
    }

    pub(crate) fn encode(mut self, stack: &Stack, into: &mut Vec<u8>) {
        let start = into.len();
        into.resize(start + Self::encoded_size(stack), 0);
        let (header, rest) = into[start..].split_at_mut(size_of::<Self>());
        let count = u16::try_from(interleave(stack, rest.as_chunks_mut().0));
        self.frame_count = count.unwrap_or(Self::MAX_FRAMES);
        self.end = count.map_or(End::DepthLimit, |_| stack.end) as u8;
        self.end |= if stack.has_unreadable {
            HAS_UNREADABLE
        } else {
            0
        };
        header.copy_from_slice(self.as_bytes());
        let frames = usize::from(self.frame_count) * size_of::<SampleFrame>();
        into.truncate(start + size_of::<Self>() + frames);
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
