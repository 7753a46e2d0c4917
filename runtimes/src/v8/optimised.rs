//! Gives the functions at a point in Maglev's or TurboFan's code, with those that were inlined.

use super::bytecode::Bytecode;
use super::code::Code;
use super::exits::Exits;
use super::function::Functions;
use super::heap::{ELEMENTS, Heap, LENGTH, Object, Tagged};
use super::lines::Lines;
use super::tables::{Position, position_at};
use super::translation::{self, TranslatedFrame};
use crate::Site;
use crate::fingerprint::Fingerprint;

const MAX_INLINED: usize = 100;
/// An `InliningPosition`: where the call is, and which literal is the function that it calls.
const INLINING_SIZE: u64 = 16;
const TRANSLATIONS: u8 = 0;

/// A `SharedFunctionInfo`, and how far into its script it has got.
type Call = (Tagged, Option<u32>);

pub(super) struct Optimised<'a> {
    pub code: &'a Code,
    /// `DeoptimizationData`, which code that can never be deoptimised lacks.
    data: Option<Object>,
    /// The `SharedFunctionInfo` that `data` names.
    pub shared: Option<Tagged>,
}

impl<'a> Optimised<'a> {
    #[inline]
    pub fn read(functions: Functions, code: &'a Code) -> Option<Self> {
        let (heap, layout) = (functions.heap, &functions.heap.layout.deoptimization);
        let last = layout.inlinings.checked_mul(8)?.checked_add(ELEMENTS)?;
        let data = (heap.object(code.data, last)).or_else(|| heap.object(code.data, LENGTH))?;
        let data = (data.length()? > 0).then_some(data);
        let shared = match &data {
            Some(data) => Some(functions.unwrapped(data.element(layout.function)?)?),
            None => None,
        };
        Some(Self { code, data, shared })
    }

    /// Whether it could be the code of that `SharedFunctionInfo`.
    #[inline]
    pub fn may_be(&self, heap: Heap, shared: Tagged) -> bool {
        self.shared.is_none_or(|own| heap.is_same(own, shared))
    }

    /// `shared` is its function.
    #[inline]
    pub fn identity(&self, functions: Functions, shared: Tagged) -> Option<Fingerprint> {
        let serial = match &self.data {
            Some(data) => {
                let id = data.element(functions.heap.layout.deoptimization.id)?;
                functions.isolate.and(id.natural()?.into())
            }
            None => functions.function(shared)?.identity(),
        };
        Some(serial.and(self.code.start.0).and(self.code.size.into()))
    }

    /// The `SharedFunctionInfo` among the code's literals.
    fn literal(&self, functions: Functions, index: u32) -> Option<Tagged> {
        let (heap, data) = (functions.heap, self.data.as_ref()?);
        let literals = heap.object(data.element(heap.layout.deoptimization.literals)?, LENGTH)?;
        (index < literals.length()?).then_some(())?;
        functions.unwrapped(heap.word((literals.at + ELEMENTS.into()).element(index, 8))?)
    }

    /// The place of an inlined call, and its function unless that is the code's own.
    fn inlining(&self, functions: Functions, index: u32) -> Option<(Position, Option<Tagged>)> {
        let (heap, data) = (functions.heap, self.data.as_ref()?);
        let layout = &heap.layout.deoptimization;
        let inlinings = heap.object(data.element(layout.inlinings)?, LENGTH)?;
        let count = u64::from(inlinings.length()?) / INLINING_SIZE;
        (heap.is_byte_array(&inlinings) && u64::from(index) < count).then_some(())?;
        let entry = (inlinings.at + ELEMENTS.into()).element(index, INLINING_SIZE);
        let call = Position(heap.memory.u64(entry)?);
        let Ok(literal) = u32::try_from(heap.memory.i32(entry + 8)?) else {
            return Some((call, None));
        };
        Some((call, Some(self.literal(functions, literal)?)))
    }

    fn by_position(
        &self,
        functions: Functions,
        shared: Tagged,
        mut position: Position,
    ) -> Option<Vec<Call>> {
        let mut calls = Vec::new();
        for _ in 0..MAX_INLINED {
            let Some(index) = position.inlining() else {
                calls.push((shared, position.offset()));
                return Some(calls);
            };
            let (call, inlined) = self.inlining(functions, index)?;
            calls.push((inlined.unwrap_or(shared), position.offset()));
            position = call;
        }
        None
    }

    fn by_translation(
        &self,
        functions: Functions,
        shared: Tagged,
        start: u32,
    ) -> Option<Vec<Call>> {
        let heap = functions.heap;
        let table = heap.table(self.data.as_ref()?.element(TRANSLATIONS)?)?;
        let counts = &heap.layout.deoptimization.operand_counts;
        let frames = translation::frames(&table, counts, start.try_into().ok()?)?;
        let outermost = self.literal(functions, frames.first()?.literal)?;
        (heap.is_same(outermost, shared) && frames.len() <= MAX_INLINED).then_some(())?;
        let call = |frame: &TranslatedFrame| {
            let shared = self.literal(functions, frame.literal)?;
            let position = |offset| Bytecode::of(heap, shared)?.position(heap, offset);
            Some((shared, frame.bytecode_offset.and_then(position)))
        };
        frames.iter().rev().map(call).collect()
    }

    fn calls(
        &self,
        functions: Functions,
        shared: Tagged,
        at: u32,
        is_return: bool,
    ) -> Option<Vec<Call>> {
        let heap = functions.heap;
        let exits = match &self.data {
            Some(data) => Some(Exits::read(heap, self.code, data)?),
            None => None,
        };
        let at = match &exits {
            Some(exits) if is_return => exits.original_return(at)?,
            _ => at,
        };
        let table = heap.table(self.code.table)?;
        if (self.code.is_maglevs || table.is_empty())
            && let Some(exits) = exits
            && let Some(exit) = exits.next(at, is_return)?
        {
            return self.by_translation(functions, shared, exits.translation(exit)?);
        }
        let at = at.saturating_sub(is_return.into());
        self.by_position(
            functions,
            shared,
            position_at(&table, heap.layout.has_breakable_flag, at),
        )
    }

    /// From the innermost out to `shared`, for an offset in the code.
    pub fn sites(
        &self,
        functions: Functions,
        lines: &mut Lines,
        shared: Tagged,
        at: u32,
        is_return: bool,
    ) -> Option<Vec<Site>> {
        (self.calls(functions, shared, at, is_return)?.into_iter())
            .map(|(shared, position)| functions.site(lines, &functions.function(shared)?, position))
            .collect()
    }
}
