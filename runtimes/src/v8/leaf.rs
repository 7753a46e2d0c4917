//! Steps out of code that was interrupted, where RBP may be its own frame or still its caller's.

use guest_walker::Step;

use super::code::{Code, Tier};
use super::frame::{Frame, Kind};
use super::heap::Tagged;
use super::interrupted::Handler;
use super::lookahead::{Origin, Outlook, end_of_first_call, look_ahead};
use super::optimised::Optimised;
use super::step::Stepper;
use crate::fingerprint::Fingerprint;
use crate::memory::Address;

/// By DWARF's numbers: RDI on entry, and R9 and R12 in the interpreter.
const FUNCTION: usize = 5;
const BYTECODE_OFFSET: usize = 9;
const BYTECODE: usize = 12;

/// Optimised code has made its frame within this many bytes.
const MAX_PROLOGUE: u32 = 128;
const MAX_BASELINE_PROLOGUE: usize = 64;
/// `mov rsp, rbp; pop rbp`, after which there are no more than so many bytes to a return.
const EPILOGUE: &[u8] = &[0x48, 0x8b, 0xe5, 0x5d];
const MAX_EPILOGUE: usize = 40;
/// Of WebAssembly's code, which has no header to find.
const FOREIGN_BLOCK: u64 = 4096;

impl Stepper<'_, '_> {
    #[inline(never)]
    pub fn step_from_leaf(&mut self, frame: &Frame, is_builtin: bool) -> Option<Step> {
        if is_builtin {
            return Some(self.leave_builtin(frame));
        }
        let Some(code) = self.interrupted_code(frame) else {
            let step = self.leave_other(frame);
            // The walker would step out of the function's frame, and say nothing of it.
            if step.is_none() && matches!(frame.kind, Kind::Function(_)) {
                self.mark_unless(None);
            }
            return step;
        };
        let step = match code.tier {
            Tier::Baseline => self.leave_baseline(frame, &code),
            Tier::Optimised => self.leave_optimised(frame, &code),
            Tier::Other => {
                let step = self.leave_other(frame);
                if step.is_none() && matches!(frame.kind, Kind::Function(_)) {
                    self.name_builtin(frame);
                    return Some(frame.leave());
                }
                return step;
            }
        };
        Some(step.unwrap_or_else(|| {
            self.mark_unless(None);
            frame.leave()
        }))
    }

    /// A search that fails is long, so it is not repeated where the frame is not a function's anyway.
    fn interrupted_code(&self, frame: &Frame) -> Option<Code> {
        let (block, foreign) = (self.ip().0 / FOREIGN_BLOCK, &self.outlooks.foreign);
        if foreign.get(block).is_some() && !matches!(frame.kind, Kind::Function(_)) {
            return self.codes.known(self.functions.heap, self.ip());
        }
        let code = self.codes.find(self.functions.heap, self.ip());
        if code.is_none() {
            foreign.set(block, ());
        }
        code
    }

    /// The step to the caller, if the code turns out to have no frame. `key` stands for its instructions.
    fn leave_frameless(&self, frame: &Frame, key: Option<Fingerprint>) -> Option<Step> {
        let look = || look_ahead(self.walk.memory, self.ip());
        let outlook = match key {
            Some(key) => self.outlooks.at.get_or_find(key.value(), look),
            None => look(),
        };
        let (ip, sp) = match outlook? {
            Outlook::Framed => return None,
            Outlook::Frameless(Origin::Stack(word)) => {
                let slot = self.sp().element(word, 8);
                (self.walk.memory.address(slot)?, slot + 8)
            }
            Outlook::Frameless(Origin::Register(number)) => (
                Address(*self.at.registers?.get(usize::from(number))?),
                self.sp(),
            ),
        };
        (sp <= frame.pointer && self.is_return_address(ip)).then(|| frame.resume(ip, sp))
    }

    /// Whether it follows a call in one of the forms that V8 generates.
    fn is_return_address(&self, at: Address) -> bool {
        self.builtins.contains(at)
            || matches!(
                self.walk.memory.array::<8>(at - 8),
                Some(
                    [.., 0xe8, _, _, _, _]
                    | [.., 0xff, 0xd0..=0xd7 | 0x10..=0x17]
                    | [.., 0xff, 0x50..=0x57, _]
                    | [_, _, 0xff, 0x90..=0x97, _, _, _, _],
                )
            )
    }

    /// Whether `at` is in the code that runs in `frame`, which is that of `closure`.
    fn returns_into(&self, frame: &Frame, closure: Tagged, at: Address) -> Option<bool> {
        if self.builtins.contains(at) {
            // The interpreter has a value here or nothing, but a builtin may have an old word in a spare slot.
            let shared = self.functions.shared(closure)?;
            return Some(self.functions.function(shared).is_some());
        }
        let heap = self.functions.heap;
        let search = || {
            self.is_return_address(at)
                .then(|| self.codes.find(heap, at))?
        };
        let code = self.codes.known(heap, at).or_else(search)?;
        Some(match code.tier {
            Tier::Baseline => {
                self.is_baseline_frame(frame, &code) && !self.is_in_baseline_prologue(&code, at - 1)
            }
            Tier::Optimised => Optimised::read(self.functions, &code)?
                .may_be(heap, self.functions.shared(closure)?),
            Tier::Other => true,
        })
    }

    fn leave_builtin(&mut self, frame: &Frame) -> Step {
        if let Kind::Function(closure) = frame.kind {
            *self.handler = self.at.registers.map(|registers| Handler {
                bytecode: Tagged(registers[BYTECODE]),
                offset: registers[BYTECODE_OFFSET],
            });
            // Most handlers and inline caches never touch the stack.
            if let Some(top) = self.walk.memory.address(self.sp())
                && self.returns_into(frame, closure, top) == Some(true)
            {
                return frame.resume(top, self.sp() + 8);
            }
            *self.handler = None;
        }
        match self.leave_frameless(frame, Some(Fingerprint::of(self.ip().0))) {
            Some(step @ Step::Caller { ip, .. }) if !self.builds_frame_for(ip.into()) => step,
            _ => {
                self.name_builtin(frame);
                frame.leave()
            }
        }
    }

    /// The builtin that Sparkplug's code calls first leaves its frame in place when it returns to `caller`.
    fn builds_frame_for(&self, caller: Address) -> bool {
        let code = || self.codes.find(self.functions.heap, caller);
        !self.builtins.contains(caller)
            && code().is_some_and(|code| {
                code.tier == Tier::Baseline && self.is_in_baseline_prologue(&code, caller - 1)
            })
    }

    fn is_in_baseline_prologue(&self, code: &Code, at: Address) -> bool {
        let offset = at.above(code.start);
        let end = || {
            end_of_first_call(
                &self
                    .walk
                    .memory
                    .array::<MAX_BASELINE_PROLOGUE>(code.start)?,
            )
        };
        offset < MAX_BASELINE_PROLOGUE as u64 && end().is_some_and(|end| offset < end)
    }

    /// Builtins make and remove Sparkplug's frames, so its own code lacks one only before its first call.
    fn leave_baseline(&mut self, frame: &Frame, code: &Code) -> Option<Step> {
        let functions = self.functions;
        if self.is_in_baseline_prologue(code, self.ip()) {
            let closure = self
                .at
                .registers
                .map(|registers| Tagged(registers[FUNCTION]));
            let function = closure.and_then(|it| functions.function(functions.shared(it)?));
            let named = function.map(|function| self.name_entry(&function));
            self.mark_unless(named);
            return Some(frame.resume(self.walk.memory.address(self.sp())?, self.sp() + 8));
        }
        let Kind::Function(closure) = frame.kind else {
            return None;
        };
        self.name_baseline(frame, functions.shared(closure)?, code)?;
        Some(frame.leave())
    }

    fn may_lack_its_frame(&self, code: &Code) -> bool {
        let before = || (self.walk.memory).array::<MAX_EPILOGUE>(self.ip() - MAX_EPILOGUE as u64);
        code.offset_of(self.ip()).is_none_or(|it| it < MAX_PROLOGUE)
            || before().is_none_or(|bytes| bytes.windows(EPILOGUE.len()).any(|it| it == EPILOGUE))
    }

    fn leave_optimised(&mut self, frame: &Frame, code: &Code) -> Option<Step> {
        let (functions, optimised) = (self.functions, Optimised::read(self.functions, code)?);
        let in_frame = match frame.kind {
            Kind::Function(closure) => functions
                .shared(closure)
                .filter(|&it| optimised.may_be(functions.heap, it)),
            _ => None,
        };
        // The frame of the same function may still be the caller's, in a recursion.
        let is_sure = optimised.shared.and(in_frame).is_some() && !self.may_lack_its_frame(code);
        let frameless = (!is_sure).then(|| {
            let identity = optimised
                .shared
                .and_then(|it| optimised.identity(functions, it));
            self.leave_frameless(frame, identity.map(|it| it.and(self.ip().0)))
        });
        let (step, shared) = match (frameless.flatten(), frame.kind) {
            (Some(step), _) => (step, optimised.shared),
            (None, Kind::Partial) => (frame.leave(), optimised.shared),
            (None, _) => (frame.leave(), Some(in_frame?)),
        };
        // Code with no deoptimization data names no function, so until it has a frame it counts as its caller.
        if let Some(shared) = shared {
            let named = self.name_optimised(&optimised, shared);
            self.mark_unless(named);
        }
        Some(step)
    }

    /// Regular expressions, WebAssembly and the wrappers around it. `None` for code that is not V8's.
    fn leave_other(&mut self, frame: &Frame) -> Option<Step> {
        let step = self.leave_frameless(frame, None);
        match frame.kind {
            Kind::Typed(kind) if step.is_none() => {
                self.name_stub(kind);
                Some(frame.leave())
            }
            _ => step,
        }
    }
}
