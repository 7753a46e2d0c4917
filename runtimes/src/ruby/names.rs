//! Tells one frame's place in the source from any other, and names it.

use super::frames::{Frame, Kind, Method};
use super::heap::Heap;
use super::iseq::Iseq;
use crate::fingerprint::Fingerprint;
use crate::memory::Address;
use crate::{Language, Site};

const C_FILE: &str = "<cfunc>";

#[derive(Clone, Copy)]
pub(super) struct Location {
    pub fingerprint: Fingerprint,
    method: Option<Method>,
    /// `None` for a C function.
    iseq: Option<Address>,
    /// `None` for code that has yet to say where it is.
    pc: Option<Address>,
}

/// Spares the frames of one file, in one walk, a hash of its path each.
#[derive(Default)]
pub(super) struct LastFile(Option<(Address, Fingerprint)>);

impl LastFile {
    fn text(&mut self, heap: &Heap, code: &Iseq) -> Option<Fingerprint> {
        if self.0.is_none_or(|(paths, _)| paths != code.paths()) {
            let text = heap.add_text(Fingerprint::of(0), &code.path(heap)?)?;
            self.0 = Some((code.paths(), text));
        }
        self.0.map(|(_, text)| text)
    }
}

impl Location {
    /// `None` if the frame does not hold together.
    #[inline]
    pub fn of(
        heap: &Heap,
        process: u64,
        frame: &Frame,
        is_leaf: bool,
        last_file: &mut LastFile,
    ) -> Option<Self> {
        let scope = frame.scope(heap)?;
        let method = scope.method;
        // One definition can have two owners, as after `module_function`.
        let in_method = method.map(|it| Fingerprint::of(process).and(it.serial).and(it.owner.0));
        if frame.kind == Kind::CFunction {
            return Some(Self {
                fingerprint: in_method?,
                method,
                iseq: None,
                pc: None,
            });
        }
        let body = |iseq| Iseq::read(heap, iseq).map(|it| it.body);
        if frame.kind == Kind::Method {
            let defined = method?.iseq?;
            // A compaction updates the two references at different times.
            (defined == frame.iseq || body(defined)? == body(frame.iseq)?).then_some(())?;
        }
        // Compiled code leaves an earlier frame's `pc` in place until it makes a call.
        let is_stale = is_leaf && Iseq::read(heap, frame.iseq)?.position(frame.pc).is_none();
        let pc = (!is_stale).then_some(frame.pc);
        let fingerprint = match (in_method, pc) {
            // A definition keeps its code alive, so with its serial number an address is enough.
            (Some(in_method), Some(pc)) if !scope.is_in_eval => {
                in_method.and(pc.0).and(frame.iseq.0)
            }
            _ => {
                let code = Iseq::read(heap, frame.iseq)?;
                let line = line(heap, &code, pc)?.cast_unsigned();
                let start = in_method.unwrap_or(Fingerprint::of(0)).and(line.into());
                let labelled = heap.add_text(start, &code.label(heap)?)?;
                labelled.and(last_file.text(heap, &code)?.value())
            }
        };
        Some(Self {
            fingerprint,
            method,
            iseq: Some(frame.iseq),
            pc,
        })
    }

    #[cold]
    pub fn site(&self, heap: &Heap) -> Option<Site> {
        let qualifier = || (self.method).map_or(Some(String::new()), |it| heap.qualifier(it.owner));
        let (function, file, line) = match self.iseq {
            None => {
                let name = heap.name_of(self.method?.name)?;
                (qualifier()? + &name, C_FILE.into(), None)
            }
            Some(iseq) => {
                let code = Iseq::read(heap, iseq)?;
                let line = u32::try_from(line(heap, &code, self.pc)?).ok();
                let file = heap.text(&code.path(heap)?)?;
                (code.name(heap, qualifier)?, file, line.filter(|&it| it > 0))
            }
        };
        Some(Site {
            language: Language::Ruby,
            function,
            file,
            line,
        })
    }
}

fn line(heap: &Heap, code: &Iseq, pc: Option<Address>) -> Option<i32> {
    match pc {
        Some(pc) => code.line(heap, Some(code.position(pc)?)),
        None => code.line(heap, None),
    }
}
