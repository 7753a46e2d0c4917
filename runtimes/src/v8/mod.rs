//! V8, as Node.js embeds it.
//!
//! Each call of a JavaScript function that was not inlined has a machine frame, and all of V8's code keeps frame
//! pointers. So the reader steps from frame to frame itself, and needs nothing from the isolate. The address of
//! a frame says what runs in it: a builtin, which may be the interpreter, or code that has been generated.

mod builtins;
mod bytecode;
mod code;
mod description;
mod exits;
mod frame;
mod function;
mod heap;
mod interrupted;
mod leaf;
mod lines;
mod lookahead;
mod optimised;
mod recent;
mod step;
mod string;
mod tables;
mod translation;

use std::cell::Cell;
use std::ops::Range;

pub(crate) use description::{Description, recognise};
use guest_walker::{GuidedFrame, Mapping, Step};

use self::builtins::Builtins;
use self::code::CodeFinder;
use self::function::{Functions, Script};
use self::heap::{Heap, InstanceTypes, Tagged};
use self::interrupted::{Handler, Outlooks};
use self::lines::Lines;
use self::step::Stepper;
use crate::fingerprint::Fingerprint;
use crate::memory::Address;
use crate::reader::{NativeStack, Reader};
use crate::walk::Walk;

pub(crate) const SIGN: &str = "v8dbg_SmiTag";
pub(crate) const VERSIONS: &str =
    "V8 11.3 to 14, as in Node.js 20 to 26, without compressed pointers";

/// In glibc's `struct pthread`. With another C library, it is some other word that belongs to the thread.
const THREAD_ID: u64 = 0x2d0;

pub(crate) struct Engine {
    layout: Description,
    builtins: Builtins,
    instance_types: InstanceTypes,
    codes: CodeFinder,
    outlooks: Outlooks,
    lines: Lines,
    this_walk: ThisWalk,
}

#[derive(Default)]
struct ThisWalk {
    isolate: Option<Fingerprint>,
    last_script: Cell<Option<(Tagged, Script)>>,
    handler: Option<Handler>,
}

impl Engine {
    pub fn new(description: &Description, bias: u64) -> Self {
        Self {
            layout: description.clone(),
            builtins: Builtins::new(&description.blob, bias),
            instance_types: InstanceTypes::default(),
            codes: CodeFinder::default(),
            outlooks: Outlooks::default(),
            lines: Lines::default(),
            this_walk: ThisWalk::default(),
        }
    }
}

/// Node gives each isolate a thread. A new worker may get the memory of an old one, but not its id.
fn isolate_of(walk: &Walk) -> Fingerprint {
    let thread = (walk.thread_pointer).and_then(|at| walk.memory.u32(at + THREAD_ID));
    Fingerprint::of(walk.process).and(thread.unwrap_or(0).into())
}

impl Reader for Engine {
    fn own_steps(&self) -> Option<Range<Address>> {
        Some(self.builtins.original.clone())
    }

    fn enter(&mut self, mapping: &Mapping) {
        self.builtins.enter(mapping);
    }

    fn step(&mut self, walk: &mut Walk, frame: &GuidedFrame) -> Option<Step> {
        self.builtins.examine(walk.memory);
        let functions = Functions {
            heap: Heap {
                memory: walk.memory,
                layout: &self.layout,
                instance_types: &self.instance_types,
            },
            isolate: *(self.this_walk.isolate).get_or_insert_with(|| isolate_of(walk)),
            last_script: &self.this_walk.last_script,
        };
        let mut stepper = Stepper {
            walk,
            at: frame,
            functions,
            builtins: &self.builtins,
            codes: &self.codes,
            outlooks: &self.outlooks,
            lines: &mut self.lines,
            handler: &mut self.this_walk.handler,
        };
        stepper.step()
    }

    fn finish(&mut self, _walk: &mut Walk, _native: &NativeStack) {
        self.this_walk = ThisWalk::default();
        self.lines.end_walk();
    }
}
