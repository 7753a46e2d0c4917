//! Frames of the template interpreter.

use std::ops::Range;

use guest_walker::GuidedFrame;

use super::code_cache::Blob;
use super::exit::{Exit, R13, RBP, RBX, Value, register};
use super::fact::Fact;
use super::layout::Structures;
use super::method::Method;
use super::point::{Code, Phase, Point, Stop};
use super::trace::{Bounds, Ending, trace};
use crate::fingerprint::Fingerprint;
use crate::memory::Address;
use crate::walk::Walk;

/// Slots of a frame, in bytes below RBP, from `frame_x86.hpp`.
const METHOD: u64 = 24;
const BYTECODE_POINTER: u64 = 64;
/// An interpreted callee moves the stack to make room for its locals, and keeps its caller's RSP.
const EXIT: Exit = Exit {
    sp: Value::Load(RBP, -8),
    ..Exit::BY_FRAME_POINTER
};
/// `push rax; push rbp; mov rbp, rsp; push r13`, after which [`EXIT`] holds.
const LINK_FRAME: [u8; 7] = [0x50, 0x55, 0x48, 0x8b, 0xec, 0x41, 0x55];
/// How far into a method's entry that may be.
const MAX_PROLOGUE: u64 = 512;
const MAX_EPILOGUE: usize = 96;
const MAX_CODELETS: usize = 256;
const TRACED_STEPS: usize = 96;

/// The codelets through which methods are entered.
pub(super) struct Entries(Vec<Entry>);

struct Entry {
    code: Range<Address>,
    /// Where the frame has been linked. The entry of an intrinsic makes none.
    linked: Option<Address>,
}

pub(super) fn is_in(vm: Structures, blob: &Blob) -> bool {
    first_codelet(vm).is_some_and(|it| blob.code.contains(&it))
}

fn first_codelet(vm: Structures) -> Option<Address> {
    vm.pointer(vm.global(Fact::Interpreter)?, Fact::QueueBuffer)
}

impl Entries {
    pub fn read(vm: Structures) -> Option<Self> {
        let (mut start, mut entries) = (first_codelet(vm)?, Vec::new());
        for _ in 0..MAX_CODELETS {
            // The templates of the bytecodes come after the entries.
            if vm.get(start, Fact::CodeletBytecode)? != u32::MAX.into() {
                return Some(Self(entries));
            }
            let size = vm.get(start, Fact::CodeletSize)?;
            let description = vm.pointer(start, Fact::CodeletDescription)?;
            if vm.memory.array(description)? == *b"method entry" {
                let code = vm.memory.bytes(start, size.min(MAX_PROLOGUE), usize::MAX)?;
                let link = code
                    .windows(LINK_FRAME.len())
                    .position(|it| it == LINK_FRAME);
                entries.push(Entry {
                    code: start..start + size,
                    linked: link.map(|at| start + (at + LINK_FRAME.len()) as u64),
                });
            }
            start = start + size;
        }
        None
    }

    pub fn study(&self, vm: Structures, blob: &Blob, Stop { pc, .. }: Stop) -> Option<Point> {
        let point = |phase, exit| Some(Point::new(Code::Interpreter(phase), exit));
        let run = |code: &Range<Address>, goal| {
            let (code, steps) = (code.clone(), TRACED_STEPS);
            trace(vm.memory, pc, &Bounds { code, goal, steps })
        };
        let entry = self.0.iter().find(|it| it.code.contains(&pc));
        let unlinked = entry.filter(|it| it.linked.is_none_or(|linked| pc < linked));
        let (machine, ending) = match unlinked {
            Some(entry) => run(&entry.code, entry.linked),
            None if may_follow_leave(vm, pc)? => run(&blob.code, None),
            None => return point(Phase::Running, EXIT),
        };
        let exit = match ending {
            Ending::JumpTo(target) if machine.get(RBP) == Value::Sum(RBP, 0) => {
                machine.exit_by_jump(target)
            }
            _ if unlinked.is_none() => return point(Phase::Running, EXIT),
            Ending::Goal => machine.rewind(EXIT),
            Ending::Jump => Exit {
                sp: machine.get(R13),
                ..machine.exit_without_frame()
            },
            _ => Exit::UNKNOWN,
        };
        match unlinked.and_then(|it| it.linked) {
            Some(_) => point(Phase::Entering, exit),
            None => point(Phase::Frameless, exit),
        }
    }
}

/// Looks for `leave`, followed by a `pop` or by 25's store to the thread.
fn may_follow_leave(vm: Structures, pc: Address) -> Option<bool> {
    let bytes: [u8; MAX_EPILOGUE + 1] = vm.memory.array(pc - MAX_EPILOGUE as u64)?;
    Some((bytes.windows(2)).any(|it| matches!(it, [0xc9, 0x41 | 0x58..=0x5f])))
}

/// Names interpreted frames.
#[derive(Default)]
pub(super) struct Namer {
    /// The last method of this walk, which a recursion has again.
    last: Option<(Method, Fingerprint)>,
}

impl Namer {
    /// Gives `None` once the stack is as deep as it may be.
    #[inline]
    pub fn place(
        &mut self,
        vm: Structures,
        walk: &mut Walk,
        frame: &GuidedFrame,
        phase: Phase,
    ) -> Option<()> {
        let host = frame.place.index;
        let Some((method, code, bci)) = self.locate(vm, frame, phase) else {
            walk.mark_unreadable(host);
            return Some(());
        };
        walk.place(host, code.and(walk.process).and(bci.into()), || {
            let mut sites = Vec::new();
            method.add_site(vm, Some(bci), &mut sites).map(|()| sites)
        })
    }

    #[inline]
    fn locate(
        &mut self,
        vm: Structures,
        frame: &GuidedFrame,
        phase: Phase,
    ) -> Option<(Method, Fingerprint, u32)> {
        let slot = |below: u64| {
            let at = register(frame, RBP)? - below;
            let is_pushed = !frame.is_interrupted || at >= frame.place.sp.into();
            (phase == Phase::Running && is_pushed).then_some(at)
        };
        let address = match slot(METHOD) {
            Some(at) => vm.memory.pointer(at)?,
            None => register(frame, RBX)?,
        };
        if self.last.is_none_or(|(last, _)| last.address != address) {
            let method = Method::read(vm, address)?;
            self.last = Some((method, method.fingerprint(vm)?));
        }
        let (method, code) = self.last?;
        let Some(saved) = slot(BYTECODE_POINTER).filter(|_| !method.is_native()) else {
            return Some((method, code, 0));
        };
        // The slot is only written before a call, and around a call R13 has other uses.
        let live = register(frame, R13).and_then(|it| method.index_of(it));
        let bci = live.or_else(|| method.index_of(vm.memory.address(saved)?))?;
        Some((method, code, bci))
    }
}
