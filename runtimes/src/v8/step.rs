//! Names one frame, and steps out of it.

use guest_walker::{End, GuidedFrame, Step};

use super::builtins::Builtins;
use super::bytecode::Bytecode;
use super::code::{Code, CodeFinder, Tier};
use super::frame::{Frame, Kind};
use super::function::{Function, Functions};
use super::heap::Tagged;
use super::interrupted::{Handler, Outlooks};
use super::lines::Lines;
use super::optimised::Optimised;
use crate::fingerprint::Fingerprint;
use crate::memory::Address;
use crate::walk::Walk;

pub(super) struct Stepper<'a, 'w> {
    pub walk: &'a mut Walk<'w>,
    pub at: &'a GuidedFrame,
    pub functions: Functions<'a>,
    pub builtins: &'a Builtins,
    pub codes: &'a CodeFinder,
    pub outlooks: &'a Outlooks,
    pub lines: &'a mut Lines,
    pub handler: &'a mut Option<Handler>,
}

/// What a fingerprint's last number counts.
#[derive(Clone, Copy)]
enum Offset {
    Entry,
    Baseline,
    Interrupted,
    Return,
}

impl Offset {
    fn within(self, code: Fingerprint, offset: u32) -> Fingerprint {
        code.and((self as u64) << 32 | u64::from(offset))
    }
}

impl Stepper<'_, '_> {
    pub fn ip(&self) -> Address {
        self.at.place.ip.into()
    }

    pub fn sp(&self) -> Address {
        self.at.place.sp.into()
    }

    /// `None` if the code is not V8's.
    #[inline]
    pub fn step(&mut self) -> Option<Step> {
        let is_builtin = self.builtins.contains(self.ip());
        let pointer = self.at.saved[0].ok_or(End::BadFrame);
        let frame =
            match pointer.and_then(|it| Frame::read(self.walk.memory, Address(it), self.sp())) {
                Ok(frame) => frame,
                Err(end) => return is_builtin.then_some(Step::Stop(end)),
            };
        if self.at.is_interrupted {
            return self.step_from_leaf(&frame, is_builtin);
        }
        match frame.kind {
            _ if is_builtin => self.name_builtin(&frame),
            Kind::Function(closure) => {
                let code = self.codes.find(self.functions.heap, self.ip());
                let named = code.and_then(|code| self.name_generated(&frame, closure, &code));
                self.mark_unless(named);
            }
            Kind::Typed(kind) => self.name_stub(kind),
            Kind::Partial | Kind::Foreign => return None,
        }
        Some(frame.leave())
    }

    pub fn mark_unless(&mut self, named: Option<()>) {
        if named.is_none() {
            self.walk.mark_unreadable(self.at.place.index);
        }
    }

    pub fn name_stub(&mut self, kind: u64) {
        let layout = self.functions.heap.layout;
        let name = match u8::try_from(kind).ok() {
            kind if kind == Some(layout.regexp_frame) => "[regular expression]",
            kind if kind == layout.wasm_frame => "[WebAssembly]",
            _ => "[V8 stub]",
        };
        let code = Fingerprint::of(0).and_bytes(name.as_bytes());
        (self.walk).name_stub(self.at.place.index, code, || Some(name.into()));
    }

    /// A builtin that runs in the frame of a script's function is the interpreter, or is building that frame,
    /// leaving it or deoptimising it.
    #[inline(always)]
    pub fn name_builtin(&mut self, frame: &Frame) {
        let Kind::Function(closure) = frame.kind else {
            return;
        };
        let named =
            (self.functions.shared(closure)).and_then(|it| self.name_interpreted(frame, it));
        self.mark_unless(named);
    }

    #[inline(never)]
    fn name_generated(&mut self, frame: &Frame, closure: Tagged, code: &Code) -> Option<()> {
        let shared = self.functions.shared(closure)?;
        match code.tier {
            Tier::Baseline => self.name_baseline(frame, shared, code),
            Tier::Optimised => {
                let optimised = Optimised::read(self.functions, code)?;
                (optimised.may_be(self.functions.heap, shared)).then_some(())?;
                self.name_optimised(&optimised, shared)
            }
            Tier::Other => {
                self.name_builtin(frame);
                Some(())
            }
        }
    }

    /// `position` is called only for a new `code`.
    fn place(
        &mut self,
        function: &Function,
        code: Fingerprint,
        position: impl FnOnce() -> Option<u32>,
    ) {
        let read = || {
            Some(vec![self.functions.site(
                self.lines,
                function,
                position(),
            )?])
        };
        self.walk.place(self.at.place.index, code, read);
    }

    pub fn name_entry(&mut self, function: &Function) {
        self.place(
            function,
            Offset::Entry.within(function.identity(), 0),
            || None,
        );
    }

    /// The words that tell one place from another are read first. Their objects are checked only if they are new.
    #[inline(always)]
    fn name_interpreted(&mut self, frame: &Frame, shared: Tagged) -> Option<()> {
        let functions = self.functions;
        let Some(identity) = functions.unchecked_identity(shared)? else {
            return Some(());
        };
        let (heap, saved) = (functions.heap, frame.bytecode_offset);
        let current = self.handler.take().and_then(|it| it.offset_in(frame));
        // V8 may add the source positions later, in which case their pointer changes.
        let positions = heap.field(frame.bytecode, heap.layout.bytecode.positions);
        let code = (identity.and(positions.unwrap_or_default().0))
            .and(saved.0)
            .and(current.unwrap_or(0));
        let position = || {
            let (saved, bytecode) = (saved.natural()?, Bytecode::read(heap, frame.bytecode)?);
            let offset = |value| bytecode.offset_from_interpreter(heap, value);
            bytecode.position(heap, current.and_then(offset).or(offset(saved.into()))?)
        };
        let lines = &mut *self.lines;
        let read = || {
            let site = functions.site(lines, &functions.function(shared)?, position())?;
            Some(vec![site])
        };
        self.walk.place(self.at.place.index, code, read);
        Some(())
    }

    /// Whether `frame` runs the bytecode from which Sparkplug made `code`.
    pub fn is_baseline_frame(&self, frame: &Frame, code: &Code) -> bool {
        let heap = self.functions.heap;
        let is_the_frames = |bytecode| heap.is_same(bytecode, frame.bytecode);
        is_the_frames(code.data) || Bytecode::held_by(heap, code.data).is_some_and(is_the_frames)
    }

    pub fn name_baseline(&mut self, frame: &Frame, shared: Tagged, code: &Code) -> Option<()> {
        self.is_baseline_frame(frame, code).then_some(())?;
        let (heap, function) = (self.functions.heap, self.functions.function(shared)?);
        let bytecode = Bytecode::read(heap, frame.bytecode)?;
        let offset = (code.offset_of(self.ip())?).saturating_sub((!self.at.is_interrupted).into());
        let identity = bytecode.identity(function.identity()).and(code.size.into());
        let position =
            || bytecode.position(heap, bytecode.offset_from_baseline(heap, code, offset)?);
        self.place(
            &function,
            Offset::Baseline.within(identity, offset),
            position,
        );
        Some(())
    }

    pub fn name_optimised(&mut self, optimised: &Optimised, shared: Tagged) -> Option<()> {
        let (offset, is_return) = (
            optimised.code.offset_of(self.ip())?,
            !self.at.is_interrupted,
        );
        let kind = if is_return {
            Offset::Return
        } else {
            Offset::Interrupted
        };
        let code = kind.within(optimised.identity(self.functions, shared)?, offset);
        let read = || optimised.sites(self.functions, self.lines, shared, offset, is_return);
        self.walk.place(self.at.place.index, code, read);
        Some(())
    }
}
