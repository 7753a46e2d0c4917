//! Follows a thread's chain of frames, and ties each to the native frame that executes it.

use std::ops::Range;

use super::layout::{Entry, Frames, Layout};
use super::objects::Fields;
use crate::memory::{Address, Memory};
use crate::reader::NativeStack;

/// Of a frame's structure, which has all that is read within this many bytes.
const FRAME_BYTES: usize = 96;
/// Up to 3.10, the instruction comes later.
const FRAME_OBJECT_BYTES: usize = 112;
/// A reference on the stack of 3.14 has flags here.
const TAG_BITS: u64 = 3;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub host: usize,
    pub at: Address,
    /// Null where frames are missing.
    pub code: Address,
    /// An address since 3.11, and before that a distance in bytes.
    pub instruction: u64,
}

pub(super) struct Chain<'a> {
    pub memory: Memory<'a>,
    pub layout: &'a Layout,
    pub native: &'a NativeStack<'a>,
    /// From the leaf up.
    pub frames: &'a mut Vec<Frame>,
    /// One more than can be shown.
    pub limit: usize,
}

impl Chain<'_> {
    /// Adds the frames of a `PyThreadState`.
    pub fn follow(&mut self, state: Address) {
        let Some(top) = self.memory.pointer(state + self.layout.threads.top) else {
            return;
        };
        let whole = match self.layout.frames {
            Frames::Objects {
                instruction_size, ..
            } => self.objects(top, instruction_size),
            Frames::UnderCalls {
                current,
                outer,
                entry,
            } => self.under_c_frames(top, (current, outer), entry),
            Frames::UnderShims { entry, .. } => self.under_shims(top, entry),
        };
        if whole.is_none() && !self.is_full() {
            let last = self.frames.last().map(|frame| frame.host);
            self.missing(last.unwrap_or(self.native.owner_of(Address(0))));
        }
    }

    fn is_full(&self) -> bool {
        self.frames.len() >= self.limit
    }

    fn missing(&mut self, host: usize) {
        self.frames.push(Frame {
            host,
            at: Address(0),
            code: Address(0),
            instruction: 0,
        });
    }

    fn objects(&mut self, mut at: Address, instruction_size: u64) -> Option<()> {
        let layout = &self.layout.frame;
        while at.0 != 0 && !self.is_full() {
            let fields = Fields::<FRAME_OBJECT_BYTES>::read(self.memory, at)?;
            // It is -1 before the first.
            let index = u64::try_from(fields.i32(layout.instruction)?).unwrap_or(0);
            self.frames.push(Frame {
                host: self.native.length,
                at,
                code: fields.address(layout.code)?,
                instruction: index.wrapping_mul(instruction_size),
            });
            at = fields.address(layout.previous)?;
        }
        Some(())
    }

    /// Adds the frames of one call of the evaluation loop, with no host yet. Gives the outermost, or the
    /// shim, and the frame before that.
    fn one_call(&mut self, mut at: Address, entry: Entry) -> Option<(Address, Address)> {
        let (layout, has_shims) = (&self.layout.frame, self.layout.minor >= 12);
        while !self.is_full() {
            let fields = Fields::<FRAME_BYTES>::read(self.memory, at.non_null()?)?;
            let is_entry = fields.u8(entry.member)? >= entry.least;
            if !(is_entry && has_shims) {
                self.frames.push(Frame {
                    host: self.native.length,
                    at,
                    code: Address(fields.address(layout.code)?.0 & !TAG_BITS),
                    instruction: fields.address(layout.instruction)?.0,
                });
            }
            let previous = fields.address(layout.previous)?;
            if is_entry {
                return Some((at, previous));
            }
            at = previous;
        }
        None
    }

    fn set_hosts(&mut self, first: usize, host: usize) {
        (self.frames[first..].iter_mut()).for_each(|frame| frame.host = host);
    }

    fn under_c_frames(
        &mut self,
        mut call: Address,
        (current, outer): (u64, u64),
        entry: Entry,
    ) -> Option<()> {
        let mut innermost = self.memory.address(call + current)?;
        for _ in 0..self.limit {
            // The last one is in the thread's state, and has no frames.
            let Some(next_call) = self.memory.address(call + outer)?.non_null() else {
                break;
            };
            let (first, host) = (self.frames.len(), self.native.owner_of(call));
            let before = self.one_call(innermost, entry).map(|(_, before)| before);
            self.set_hosts(first, host);
            innermost = self.memory.address(next_call + current)?;
            if self.is_full() {
                break;
            }
            // A new call is linked a few instructions before it is filled in.
            if before != Some(innermost) {
                self.frames.truncate(first);
                self.missing(host);
            }
            call = next_call;
        }
        Some(())
    }

    fn under_shims(&mut self, mut at: Address, entry: Entry) -> Option<()> {
        // Below a call's shim lie only the frames of what it has called.
        let mut last_shim = Address(0);
        for _ in 0..self.limit {
            let first = self.frames.len();
            let Some((shim, before)) = self.one_call(at, entry) else {
                self.set_hosts(first, self.native.owner_of(last_shim));
                return None;
            };
            self.set_hosts(first, self.native.owner_of(shim));
            (at, last_shim) = (before, shim);
            if at.0 == 0 {
                break;
            }
        }
        Some(())
    }

    /// Gives the frames of 3.10 and before their hosts: the calls of the loop at `evaluation`, in turn.
    pub fn match_with_calls(&mut self, evaluation: &[Range<u64>; 2]) {
        let native = self.native;
        let calls = (native.places.iter())
            .filter(|place| evaluation.iter().any(|part| part.contains(&place.ip.0)))
            .map(|place| place.index);
        // A call that is just starting or ending has no frame.
        let has_spare = native.is_complete && calls.clone().count() == self.frames.len() + 1;
        let mut calls = calls.skip(has_spare.into());
        let beyond = native.owner_of(Address(u64::MAX));
        for frame in self.frames.iter_mut() {
            frame.host = calls.next().unwrap_or(beyond);
        }
    }
}
