//! Gives the line that a function is at, in the interpreter or in Sparkplug's code.

use super::code::Code;
use super::heap::{Heap, Object, Tagged};
use super::tables::{bytecode_at, position_at};
use crate::fingerprint::Fingerprint;

const MAX_BYTECODE: usize = 1 << 20;

/// A `BytecodeArray`.
pub(super) struct Bytecode {
    object: Object,
    length: u32,
    positions: Tagged,
}

impl Bytecode {
    #[inline]
    pub fn read(heap: Heap, pointer: Tagged) -> Option<Self> {
        let positions = heap.layout.bytecode.positions;
        let object = heap.typed(pointer, heap.layout.types.bytecode, positions)?;
        Some(Self {
            length: object.length()?,
            positions: object.field(positions)?,
            object,
        })
    }

    /// Tells the versions of one function's bytecode apart. V8 may add the source positions later, in which
    /// case their pointer changes.
    #[inline]
    pub fn identity(&self, function: Fingerprint) -> Fingerprint {
        function.and(self.length.into()).and(self.positions.0)
    }

    /// The interpreter counts from the tagged pointer. Before the first bytecode, there is no offset.
    #[inline]
    pub fn offset_from_interpreter(&self, heap: Heap, value: u64) -> Option<u32> {
        let offset = (value.checked_add(1)?).checked_sub(heap.layout.bytecode.header.into())?;
        u32::try_from(offset).ok().filter(|&it| it < self.length)
    }

    pub fn offset_from_baseline(&self, heap: Heap, code: &Code, offset: u32) -> Option<u32> {
        let layout = &heap.layout.bytecode;
        let start = self.object.at + layout.header.into();
        let bytecode = (heap.memory).bytes(start, self.length.into(), MAX_BYTECODE)?;
        bytecode_at(&heap.table(code.table)?, &bytecode, &layout.sizes, offset)
    }

    /// In characters from the start of the script.
    pub fn position(&self, heap: Heap, offset: u32) -> Option<u32> {
        let table = heap.table(self.positions)?;
        position_at(&table, heap.layout.has_breakable_flag, offset).offset()
    }
}
