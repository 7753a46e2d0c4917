//! Gives each of a thread's control frames to the native frame that executes it.

use std::ops::Range;

use guest_walker::{GuidedFrame, Place, Step};

use super::description::Description;
use super::frames::{Context, Frame, Kind};
use super::heap::Heap;
use super::jit;
use super::names::{LastFile, Location};
use crate::fingerprint::Fingerprint;
use crate::memory::Address;
use crate::reader::{NativeStack, Reader};
use crate::walk::Walk;

/// More than the outermost native frame of a thread or a fiber takes.
const OUTERMOST_FRAME_SIZE: u64 = 4096;

pub(crate) struct Vm {
    description: Description,
    bias: Address,
    /// These two are of one walk, from the leaf up. They are kept for their room.
    frames: Vec<Frame>,
    /// The indices of the native frames of `vm_exec`.
    hosts: Vec<usize>,
    /// Whether this walk began in compiled code.
    is_in_compiled_code: bool,
    /// The index of the native frame after the last that this walk has stepped out of.
    caller_of_compiled_code: Option<usize>,
}

impl Vm {
    pub fn new(description: &Description, bias: u64) -> Self {
        Self {
            description: description.clone(),
            bias: Address(bias),
            frames: Vec::new(),
            hosts: Vec::new(),
            is_in_compiled_code: false,
            caller_of_compiled_code: None,
        }
    }

    fn loaded(&self, linked: &Range<u64>) -> Range<Address> {
        self.bias + linked.start..self.bias + linked.end
    }

    /// Of the fiber that the thread runs.
    fn context(&self, walk: &Walk) -> Option<Address> {
        (self.description.context).read(walk.memory, self.bias, walk.thread_pointer?)
    }

    fn has_zjit_on(&self, walk: &Walk) -> bool {
        (self.description.zjit_entry)
            .is_some_and(|it| walk.memory.pointer(self.bias + it).is_some())
    }

    /// `None` if there are no frames to be had.
    fn place_frames(&mut self, walk: &mut Walk, native: &NativeStack) -> Option<()> {
        let heap = Heap {
            memory: walk.memory,
            layout: self.description.version.layout(),
            symbol_names: self.bias + self.description.symbol_names,
            vm: self.description.vm.map(|it| self.bias + it),
        };
        let context = Context::read(&heap, self.context(walk)?)?;
        is_on_stack(context.tag, native).then_some(())?;
        self.frames.clear();
        let has_all = context.frames(&heap, walk.found.room, &mut self.frames);

        // A run's first frame is pushed before its `vm_exec` is called, and popped before that returns. So the
        // two stacks can differ at the leaf, and are matched from the root if both have been seen.
        let runs = self.frames.iter().filter(|it| it.ends_run()).count();
        let (mut unstarted, mut finished) = (0, 0);
        if has_all && native.is_complete {
            unstarted = runs.saturating_sub(self.hosts.len());
            finished = self.hosts.len().saturating_sub(runs);
        }
        let is_whole = !self.frames.iter().any(|it| it.kind == Kind::Unreadable);
        (finished <= 1 || !is_whole).then_some(())?;
        // For C functions that no Ruby code has called.
        let outermost = match native.places.last() {
            Some(place) if native.is_complete => place.index,
            _ => native.length,
        };

        let (mut run, mut is_in_clause) = (finished, false);
        let mut last_file = LastFile::default();
        let mut last: Option<(&Frame, Location)> = None;
        for (index, frame) in self.frames.iter().enumerate() {
            let host = self.hosts.get(run.saturating_sub(unstarted));
            let host = host.copied().unwrap_or(outermost);
            run += usize::from(frame.ends_run());
            // A clause has the name of the frame that it is written in, and a better line.
            let is_stood_for = std::mem::replace(&mut is_in_clause, frame.kind == Kind::Clause);
            if is_stood_for || frame.kind == Kind::Hidden {
                continue;
            }
            let location = match last {
                _ if frame.kind == Kind::Unreadable => None,
                Some((callee, location)) if frame.repeats(callee) => Some(location),
                _ => Location::of(&heap, walk.process, frame, index == 0, &mut last_file),
            };
            let Some(location) = location else {
                // The YJIT of 3.1 pushes a frame and then fills it in. Until then it is the caller that runs.
                if index > 0 || !self.is_in_compiled_code {
                    walk.mark_unreadable(host);
                }
                continue;
            };
            last = Some((frame, location));
            let read = || Some(vec![location.site(&heap)?]);
            if walk.place(host, location.fingerprint, read).is_none() {
                break;
            }
        }
        Some(())
    }
}

/// A switch of fibers changes the thread's context before its stack, and an idle thread keeps its last context.
fn is_on_stack(variable: Address, native: &NativeStack) -> bool {
    let sp = |place: &Place| Address::from(place.sp);
    match (native.places.first(), native.places.last()) {
        (Some(leaf), Some(root)) if native.is_complete => {
            (sp(leaf)..sp(root) + OUTERMOST_FRAME_SIZE).contains(&variable)
        }
        _ => !native.is_complete,
    }
}

impl Reader for Vm {
    fn step(&mut self, walk: &mut Walk, frame: &GuidedFrame) -> Option<Step> {
        // A step of ours leaves R12 unknown, and ZJIT's methods call one another.
        let index = frame.place.index;
        if self.caller_of_compiled_code != Some(index) {
            jit::runs_in(frame, self.context(walk)?).then_some(())?;
        }
        let (name, step) = if self.has_zjit_on(walk) {
            ("[ZJIT code]", jit::zjit_caller(walk.memory, frame)?)
        } else {
            let text = self.loaded(&self.description.text);
            ("[YJIT code]", jit::yjit_caller(walk.memory, frame, &text)?)
        };
        self.caller_of_compiled_code = Some(index + 1);
        self.is_in_compiled_code |= frame.is_interrupted;
        let code = Fingerprint::of(0).and_bytes(name.as_bytes());
        walk.name_stub(index, code, || Some(name.into()));
        Some(step)
    }

    fn finish(&mut self, walk: &mut Walk, native: &NativeStack) {
        let vm_exec = self.loaded(&self.description.vm_exec);
        let is_host = |place: &&Place| vm_exec.contains(&place.ip.into());
        self.hosts.clear();
        (self.hosts).extend(native.places.iter().filter(is_host).map(|it| it.index));
        if self.place_frames(walk, native).is_none()
            && let Some(&host) = self.hosts.first()
        {
            walk.mark_unreadable(host);
        }
        (self.is_in_compiled_code, self.caller_of_compiled_code) = (false, None);
    }
}
