//! HotSpot, whose generated code has no unwind tables and uses RBP as it likes.
//!
//! The library publishes the layout of its structures. With that, an address leads to a blob in the code
//! cache, which says how large its frame is and which methods it stands for.

mod calls;
mod code_cache;
mod compiled;
mod description;
mod exit;
mod fact;
mod interpreter;
mod layout;
mod method;
mod point;
mod points;
mod scopes;
mod stream;
mod stubs;
mod trace;
mod unwinder;

use std::ops::Range;

use guest_walker::{GuidedFrame, Step};

use self::code_cache::CodeCache;
pub(crate) use self::description::{Description, SIGN, recognise};
use self::layout::{Layout, Structures};
use self::unwinder::Unwinder;
use crate::memory::{Address, Memory};
use crate::reader::{NativeStack, Reader};
use crate::walk::Walk;

pub(crate) const VERSIONS: &str = "HotSpot 17 and later";
pub(crate) const CAVEAT: &str = "can charge an inlined method to its caller, unless it runs with \
    -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";

pub(crate) struct Vm {
    description: Description,
    bias: Address,
    /// Once the VM has set up its code cache.
    started: Option<(Layout, Unwinder)>,
}

impl Vm {
    pub fn new(description: &Description, bias: u64) -> Self {
        Self {
            description: description.clone(),
            bias: Address(bias),
            started: None,
        }
    }

    #[cold]
    fn start(&self, memory: Memory) -> Option<(Layout, Unwinder)> {
        let layout = &Layout::read(&self.description, self.bias, memory)?;
        let code_cache = CodeCache::read(Structures { layout, memory })?;
        Some((*layout, Unwinder::new(code_cache)))
    }
}

impl Reader for Vm {
    /// The library's own frames are of no interest.
    fn own_steps(&self) -> Option<Range<Address>> {
        Some(Range::default())
    }

    fn step(&mut self, walk: &mut Walk, frame: &GuidedFrame) -> Option<Step> {
        let memory = walk.memory;
        if self.started.is_none() {
            self.started = self.start(memory);
        }
        let (layout, unwinder) = self.started.as_mut()?;
        unwinder.step(Structures { layout, memory }, walk, frame)
    }

    fn finish(&mut self, _: &mut Walk, _: &NativeStack) {
        if let Some((_, unwinder)) = &mut self.started {
            unwinder.end_walk();
        }
    }
}
