//! Gives the line that a function is at, in the interpreter or in Sparkplug's code.

use super::code::Code;
use super::heap::{Heap, Object, Tagged};
use super::tables::{bytecode_at, position_at};
use crate::fingerprint::Fingerprint;

const MAX_BYTECODE: usize = 1 << 20;
const DATA_IN_SHARED_FUNCTION: u8 = 8;
const IN_INTERPRETER_DATA: u8 = 8;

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

    /// What `holder` has: it is bytecode itself, or Sparkplug's `Code`, or the `InterpreterData` that is put in
    /// between for `--interpreted-frames-native-stack`.
    pub fn held_by(heap: Heap, mut holder: Tagged) -> Option<Tagged> {
        let types = &heap.layout.types;
        if let Some(code) = heap.typed(holder, types.code, heap.layout.code.data) {
            holder = code.field(heap.layout.code.data)?;
        }
        match heap.typed(holder, types.interpreter_data, IN_INTERPRETER_DATA) {
            Some(data) => data.field(IN_INTERPRETER_DATA),
            None => Some(holder),
        }
    }

    /// Of a `SharedFunctionInfo`.
    pub fn of(heap: Heap, shared: Tagged) -> Option<Self> {
        Self::read(
            heap,
            Self::held_by(heap, heap.field(shared, DATA_IN_SHARED_FUNCTION)?)?,
        )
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
