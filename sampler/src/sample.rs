//! Samples as flat bytes, which cost a stopped vCPU no more than a copy.

use std::num::NonZeroU32;

use guest_walker::{CallNumber, End, Frame, Object, Task, Wait};
use runtimes::{Role, ScriptFrame, SiteKey};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::stack::Stack;

/// In a header's `end`, beside the native walk's.
const HAS_UNREADABLE: u8 = 0x80;
/// An object's name is cut to so many bytes.
const MAX_NAME: u16 = 1024;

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
    /// No sample, but the stack of what ended a sampled sleep.
    Waker,
    /// No sample either: a sweep found the thread on a vCPU.
    Seated,
}

impl Mode {
    pub fn is_of_a_sample(self) -> bool {
        !matches!(self, Self::Waker | Self::Seated)
    }
}

/// All of a sample but its frames.
#[derive(Clone, Copy, Debug, Default, Immutable, IntoBytes, KnownLayout, TryFromBytes)]
#[repr(C)]
pub struct SampleHeader {
    pub time_ns: u64,
    pub weight: u64,
    pub late_ns: u64,
    pub process_start_ns: u64,
    pub(crate) address: u64,
    pub(crate) variable_offset: u64,
    pub(crate) process_name: [u8; 16],
    pub(crate) thread_name: [u8; 16],
    pub pid: u32,
    pub tid: u32,
    pub(crate) sleep: u32,
    /// 0 for none, which is the unknown module.
    pub(crate) variable_module: u32,
    pub event: u16,
    pub(crate) call: u16,
    pub(crate) name_length: u16,
    pub(crate) frame_count: u16,
    pub cpu: u8,
    pub mode: Mode,
    pub irqs_off: bool,
    pub(crate) end: u8,
    /// 0 for none, and else the bits of its ABI.
    pub(crate) call_abi: u8,
    /// One more than its [`Wait`], if it has one.
    pub(crate) wait: u8,
    pub(crate) has_address: bool,
    pub(crate) unused: u8,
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

    pub fn call(&self) -> Option<CallNumber> {
        (self.call_abi != 0).then_some(CallNumber {
            number: self.call,
            is_32_bit: self.call_abi == 32,
        })
    }

    pub fn wait(&self) -> Option<Wait> {
        Wait::ALL
            .get(usize::from(self.wait.checked_sub(1)?))
            .copied()
    }

    /// Of a futex or a page fault.
    pub fn address(&self) -> Option<u64> {
        self.has_address.then_some(self.address)
    }

    /// See [`guest_walker::Object::variable`].
    pub fn variable(&self) -> Option<(u32, u64)> {
        (self.variable_module != 0).then_some((self.variable_module, self.variable_offset))
    }

    /// The number that the samples of one sleep share with its [`Mode::Waker`].
    pub fn sleep(&self) -> Option<NonZeroU32> {
        NonZeroU32::new(self.sleep)
    }

    pub(crate) fn in_call(mut self, call: Option<CallNumber>) -> Self {
        if let Some(CallNumber { number, is_32_bit }) = call {
            (self.call, self.call_abi) = (number, if is_32_bit { 32 } else { 64 });
        }
        self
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
        let frames = stack.frames.len() + stack.scripts.len();
        size_of::<Self>() + frames * size_of::<SampleFrame>() + stack.object.name.len()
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
        let Object {
            name,
            address,
            variable,
            ..
        } = &stack.object;
        self.name_length = u16::try_from(name.len()).map_or(MAX_NAME, |it| it.min(MAX_NAME));
        (self.has_address, self.address) = address.map_or((false, 0), |it| (true, it.0));
        (self.variable_module, self.variable_offset) = variable.map_or((0, 0), |it| (it.0.0, it.1));
        header.copy_from_slice(self.as_bytes());
        let frames = usize::from(self.frame_count) * size_of::<SampleFrame>();
        into.truncate(start + size_of::<Self>() + frames);
        into.extend_from_slice(&name[..self.name_length.into()]);
    }
}

fn unpadded(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == 0).next().unwrap_or(name)
}

/// Iterates over encoded samples, each with its frames from the leaf up.
#[derive(Clone)]
pub struct Samples<'a>(pub &'a [u8]);

impl<'a> Samples<'a> {
    /// Each with the name of its object, which is empty if it has none.
    pub fn with_objects(
        mut self,
    ) -> impl Iterator<Item = (SampleHeader, &'a [SampleFrame], &'a [u8])> {
        std::iter::from_fn(move || self.take_first())
    }

    fn take_first(&mut self) -> Option<(SampleHeader, &'a [SampleFrame], &'a [u8])> {
        let (header, rest) = SampleHeader::try_read_from_prefix(self.0).ok()?;
        let (frames, rest) =
            <[SampleFrame]>::ref_from_prefix_with_elems(rest, header.frame_count.into()).ok()?;
        let name;
        (name, self.0) = rest.split_at_checked(header.name_length.into())?;
        Some((header, frames, name))
    }
}

impl<'a> Iterator for Samples<'a> {
    type Item = (SampleHeader, &'a [SampleFrame]);

    fn next(&mut self) -> Option<Self::Item> {
        self.take_first()
            .map(|(header, frames, _)| (header, frames))
    }
}
