//! Finds the `Code` that an address of generated code belongs to.
//!
//! The frame's function cannot say: it knows nothing of code that was compiled for a loop, and it forgets code
//! that is deoptimised or replaced while it runs. So the search goes back from the address, to the header of
//! its `InstructionStream`.

use super::heap::{Heap, Tagged};
use super::recent::Recent;
use crate::memory::Address;

/// Of the first instruction.
const ALIGNMENT: u64 = 64;
const MAX_SIZE: u64 = 4 << 20;
const CODE_IN_STREAM: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tier {
    /// Sparkplug.
    Baseline,
    /// Maglev or TurboFan.
    Optimised,
    /// Not JavaScript: a regular expression, a wrapper, or a copy of the interpreter's entry.
    Other,
}

#[derive(Clone, Copy)]
pub(super) struct Code {
    pub start: Address,
    pub size: u32,
    /// Of the tables that follow the instructions.
    pub metadata_size: u32,
    pub tier: Tier,
    pub is_maglevs: bool,
    pub data: Tagged,
    pub table: Tagged,
}

impl Code {
    #[inline]
    pub fn offset_of(&self, at: Address) -> Option<u32> {
        (u32::try_from(at.above(self.start)).ok()).filter(|&offset| offset <= self.size)
    }
}

/// Where code was last seen to start, by the aligned block that was asked about. Each use checks it again.
#[derive(Default)]
pub(super) struct CodeFinder(Recent<Address, 4096>);

impl CodeFinder {
    /// Without a search.
    #[inline]
    pub fn known(&self, heap: Heap, at: Address) -> Option<Code> {
        let code = starting_at(heap, self.0.get(at.0 / ALIGNMENT)?)?;
        code.offset_of(at).map(|_| code)
    }

    #[inline]
    pub fn find(&self, heap: Heap, at: Address) -> Option<Code> {
        self.known(heap, at).or_else(|| self.search(heap, at))
    }

    #[cold]
    fn search(&self, heap: Heap, at: Address) -> Option<Code> {
        let block = at.0 / ALIGNMENT;
        for earlier in (block.saturating_sub(MAX_SIZE / ALIGNMENT)..=block).rev() {
            let start = Address(earlier * ALIGNMENT);
            let nearby = (self.known(heap, start)).filter(|code| code.offset_of(at).is_some());
            let owner =
                heap.word(start - heap.layout.code.header.into() + CODE_IN_STREAM.into())?;
            if let Some(code) = nearby.or_else(|| owned_by(heap, start, owner)) {
                code.offset_of(at)?;
                self.0.set(block, code.start);
                return Some(code);
            }
        }
        None
    }
}

#[inline]
fn starting_at(heap: Heap, start: Address) -> Option<Code> {
    let stream = start - heap.layout.code.header.into();
    owned_by(heap, start, heap.word(stream + CODE_IN_STREAM.into())?)
}

/// `owner` is the word of the header, if there is one before `start`, that names its `Code`.
#[inline]
fn owned_by(heap: Heap, start: Address, owner: Tagged) -> Option<Code> {
    let layout = &heap.layout.code;
    let code = heap.typed(owner, heap.layout.types.code, layout.metadata_size)?;
    let stream = Tagged((start - layout.header.into() + 1).0);
    (heap.is_same(code.field(layout.stream)?, stream)).then_some(())?;
    let kind = code.u32(layout.flags)? & u32::from(layout.kind_mask);
    Some(Code {
        start,
        size: code.u32(layout.size)?,
        metadata_size: code.u32(layout.metadata_size)?,
        tier: match kind.cmp(&layout.baseline_kind.into()) {
            std::cmp::Ordering::Less => Tier::Other,
            std::cmp::Ordering::Equal => Tier::Baseline,
            std::cmp::Ordering::Greater => Tier::Optimised,
        },
        is_maglevs: kind == u32::from(layout.baseline_kind) + 1,
        data: code.field(layout.data)?,
        table: code.field(layout.table)?,
    })
}
