//! Names a frame in generated code, and steps to its caller once that has been checked.

use guest_walker::{End, GuidedFrame, Step};

use super::calls::{Call, Calls};
use super::code_cache::CodeCache;
use super::exit::Exit;
use super::interpreter::Namer;
use super::layout::Structures;
use super::point::{Code, Effort, Phase, Point, Stop, StubKind};
use super::points::Points;
use super::stubs;
use crate::fingerprint::Fingerprint;
use crate::memory::Address;
use crate::walk::Walk;

const INTERPRETER: &str = "Interpreter";

pub(super) struct Unwinder {
    points: Points,
    calls: Calls,
    namer: Namer,
    /// The caller that the last step of this walk has checked.
    next: Option<(Address, Point)>,
}

impl Unwinder {
    pub fn new(code_cache: CodeCache) -> Self {
        Self {
            points: Points::new(code_cache),
            calls: Calls::default(),
            namer: Namer::default(),
            next: None,
        }
    }

    pub fn end_walk(&mut self) {
        (self.namer, self.next) = (Namer::default(), None);
    }

    /// `None` for a frame outside the code cache.
    #[inline]
    pub fn step(&mut self, vm: Structures, walk: &mut Walk, frame: &GuidedFrame) -> Option<Step> {
        if !frame.is_interrupted
            && let Some(step) = self.calls.step(vm, walk, frame.place)
        {
            return Some(step);
        }
        self.step_with_care(vm, walk, frame)
    }

    #[inline(never)]
    fn step_with_care(
        &mut self,
        vm: Structures,
        walk: &mut Walk,
        frame: &GuidedFrame,
    ) -> Option<Step> {
        let stop = Stop {
            pc: frame.place.ip.into(),
            is_interrupted: frame.is_interrupted,
        };
        let point = match self.next.take() {
            Some((pc, point)) if pc == stop.pc => Some(point),
            _ if !self.points.code_cache.contains(stop.pc) => return None,
            _ => self.point(vm, stop, frame.place.sp.into()),
        };
        let Some(point) = point else {
            walk.mark_unreadable(frame.place.index);
            return Some(Step::Stop(End::NoUnwindInfo));
        };
        if self.name(vm, walk, frame, point.code).is_none() {
            return Some(Step::Stop(End::DepthLimit));
        }
        let step = (self.leave(vm, frame, point)).or_else(|| self.retry(vm, frame, stop, point));
        Some(step.unwrap_or(Step::Stop(End::NoUnwindInfo)))
    }

    #[inline]
    fn point(&mut self, vm: Structures, stop: Stop, sp: Address) -> Option<Point> {
        let point = self.points.get(vm, stop)?;
        let Code::Deoptimised { slot } = point.code else {
            return Some(point);
        };
        let original = Stop {
            pc: vm.memory.address(sp + slot)?,
            is_interrupted: false,
        };
        (self.points.get(vm, original)).filter(|it| matches!(it.code, Code::Compiled { .. }))
    }

    #[inline]
    fn name(
        &mut self,
        vm: Structures,
        walk: &mut Walk,
        frame: &GuidedFrame,
        code: Code,
    ) -> Option<()> {
        let (host, pc) = (frame.place.index, Address::from(frame.place.ip));
        let process = Fingerprint::of(walk.process);
        match code {
            Code::Interpreter(phase) => {
                let code = Fingerprint::of(0).and_bytes(INTERPRETER.as_bytes());
                walk.name_stub(host, code, || Some(INTERPRETER.into()));
                if phase != Phase::Frameless {
                    self.namer.place(vm, walk, frame, phase)?;
                }
            }
            Code::Compiled {
                nmethod,
                id,
                position,
                is_safepoint,
            } => {
                let code = process.and(nmethod.0).and(id.into()).and(position.number());
                if is_safepoint && let Some((stamp, frame_size)) = self.points.whole_frame(pc) {
                    let call = Call {
                        stamp,
                        frame_size,
                        nmethod,
                        position,
                        code,
                    };
                    self.calls.remember(pc, call);
                }
                walk.place(host, code, || position.sites(vm, nmethod))?;
            }
            Code::Stub { blob, serial, .. } => {
                let code = process.and(pc.0).and(serial.into());
                walk.name_stub(host, code, || stubs::name(vm, blob, pc));
            }
            Code::Deoptimised { .. } | Code::ReturnBarrier => walk.mark_unreadable(host),
        }
        Some(())
    }

    /// Takes the point's exit, if that leads to something that can have called it.
    #[inline]
    fn leave(&mut self, vm: Structures, frame: &GuidedFrame, point: Point) -> Option<Step> {
        let ip = point.exit.ip.of(frame, vm.memory)?;
        let bp = point.exit.bp.of(frame, vm.memory)?.0;
        let own_sp = Address::from(frame.place.sp);
        let sp = (point.exit.sp.of(frame, vm.memory)).filter(|&it| it >= own_sp);
        let step = |sp: Address| {
            let (ip, sp) = (ip.into(), sp.into());
            Step::Caller { ip, sp, bp }
        };
        if !self.points.code_cache.contains(ip) {
            // The walker checks a return address in a file.
            return may_return_to_native_code(point.code).then_some(step(sp?));
        }
        let stop = Stop {
            pc: ip,
            is_interrupted: false,
        };
        let caller = self.point(vm, stop, sp.unwrap_or_default())?;
        may_call(caller.code, point.code).then_some(())?;
        // An adapter loses the RSP of a caller that has no need of it.
        let sp = if has_frame_pointer(caller.code) {
            let is_in_frame = |sp: &Address| sp.0 <= bp;
            (sp.filter(is_in_frame)).or(Some(own_sp).filter(is_in_frame))?
        } else {
            sp?
        };
        self.next = Some((ip, caller));
        Some(step(sp))
    }

    #[cold]
    fn retry(
        &mut self,
        vm: Structures,
        frame: &GuidedFrame,
        stop: Stop,
        point: Point,
    ) -> Option<Step> {
        let exit = match point.code {
            Code::Compiled { .. } if stop.is_interrupted => {
                self.points.study(vm, stop, Effort::Thorough)?.0.exit
            }
            // A routine that is too long to trace has a frame pointer. Any other's would skip callers.
            Code::Stub { blob, .. } => {
                let from = Exit::BY_FRAME_POINTER.ip.of(frame, vm.memory)?;
                stubs::is_called_from(vm, blob, stop.pc, from).then_some(Exit::BY_FRAME_POINTER)?
            }
            _ => return None,
        };
        self.leave(vm, frame, Point { exit, ..point })
    }
}

#[inline]
fn stub_kind(code: Code) -> Option<StubKind> {
    match code {
        Code::Stub { kind, .. } => Some(kind),
        _ => None,
    }
}

#[inline]
fn may_return_to_native_code(code: Code) -> bool {
    matches!(stub_kind(code), Some(StubKind::Call | StubKind::Other))
}

#[inline]
fn has_frame_pointer(code: Code) -> bool {
    matches!(code, Code::Interpreter(Phase::Running)) || stub_kind(code) == Some(StubKind::Call)
}

#[inline]
fn may_call(caller: Code, callee: Code) -> bool {
    match (caller, stub_kind(callee)) {
        (Code::Compiled { is_safepoint, .. }, None) => is_safepoint,
        (Code::Compiled { .. }, Some(_)) => true,
        (_, kind) => kind != Some(StubKind::Deoptimiser),
    }
}
