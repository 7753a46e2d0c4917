//! What each runtime's module provides.

use std::ops::Range;

use guest_walker::{GuidedFrame, Mapping, Place, Step};

use crate::memory::Address;
use crate::walk::Walk;

/// Reads one runtime in one process. Once warm, it allocates nothing.
pub(crate) trait Reader: Send {
    /// The addresses in the runtime's own file whose frames it is to [`step`](Self::step). Without any, it is
    /// given the places of all that file's frames at the end.
    fn own_steps(&self) -> Option<Range<Address>> {
        None
    }

    /// The frames that it is offered next are in `mapping`.
    fn enter(&mut self, _mapping: &Mapping) {}

    /// Is offered each frame in generated code, and those of [`own_steps`](Self::own_steps), from the leaf
    /// up. It gives `None` for one that is not its runtime's.
    fn step(&mut self, _walk: &mut Walk, _frame: &GuidedFrame) -> Option<Step> {
        None
    }

    /// Ends every walk in which the reader took part.
    fn finish(&mut self, walk: &mut Walk, native: &NativeStack);
}

/// How the walk of the machine's frames went.
pub(crate) struct NativeStack<'a> {
    /// Of the frames in the runtime's file, from the leaf up.
    pub places: &'a [Place],
    /// The number of all frames. As a host, it stands for the frames that were not reached.
    pub length: usize,
    pub is_complete: bool,
}

impl NativeStack<'_> {
    /// The frame in the runtime's file that has a local variable at `variable`.
    pub fn owner_of(&self, variable: Address) -> usize {
        let above = (self.places).partition_point(|place| place.sp.0 <= variable.0);
        match above.checked_sub(1) {
            // Nothing says where the last frame of a cut walk ends.
            _ if above == self.places.len() && !self.is_complete => self.length,
            owner => (self.places.get(owner.unwrap_or(0))).map_or(self.length, |place| place.index),
        }
    }
}

/// What a runtime's module makes of an ELF file that holds the runtime.
pub(crate) struct Recognised<D> {
    /// Such as `CPython 3.11.2`.
    pub name: String,
    /// `None` for a version or a build that cannot be read.
    pub description: Option<D>,
}
