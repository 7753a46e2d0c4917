//! Gives the functions at a point in Maglev's or TurboFan's code, with those that were inlined.

use super::code::Code;
use super::function::Functions;
use super::heap::{ELEMENTS, Heap, LENGTH, Object, Tagged};
use super::lines::Lines;
use super::tables::{Position, position_at, return_before_deoptimization};
use crate::Site;
use crate::fingerprint::Fingerprint;

const MAX_INLINED: usize = 100;
/// An `InliningPosition`: where the call is, and which literal is the function that it calls.
const INLINING_SIZE: u64 = 16;
/// `call [r13 + offset]`
const EXIT_SIZE: u32 = 4;
/// Bounds the safepoint table, which also lists the calls that have no exit.
const MAX_SAFEPOINT_BYTES: u64 = 1 << 18;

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

    /// Code that is deoptimised while it is on the stack has its return addresses moved to exits at its end.
    fn original_return(&self, heap: Heap, offset: u32) -> Option<u32> {
        let Some(data) = &self.data else {
            return Some(offset);
        };
        // After the inlinings come the offset of the first exit, and the numbers of eager and lazy ones.
        let inlinings = u64::from(heap.layout.deoptimization.inlinings);
        let number = |after| {
            let at = (data.at + ELEMENTS.into()).element(inlinings + after, 8);
            heap.word(at)?.natural()
        };
        let (start, eager, lazy) = (number(1)?, number(2)?, number(3)?);
        let end_of = |count: u32| count.checked_mul(EXIT_SIZE)?.checked_add(start);
        let count = eager.checked_add(lazy)?;
        if !(end_of(eager)?..end_of(count)?).contains(&offset) {
            return Some(offset);
        }
        // The table's length is in a header that differs by version, so more is read until the entry is found.
        let (table, exits) = (
            self.code.start + self.code.size.into(),
            start..end_of(count)?,
        );
        let mut safepoints = Vec::new();
        while (safepoints.len() as u64) < MAX_SAFEPOINT_BYTES {
            let from = table + safepoints.len() as u64;
            let to_end_of_page = 4096 - from.0 % 4096;
            safepoints.extend(heap.memory.bytes(from, to_end_of_page, usize::MAX)?);
            let found = return_before_deoptimization(&safepoints, exits.clone(), count, offset);
            if found.is_some() {
                return found;
            }
        }
        None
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
        let literals = heap.object(data.element(layout.literals)?, LENGTH)?;
        (literal < literals.length()?).then_some(())?;
        let function = heap.word((literals.at + ELEMENTS.into()).element(literal, 8))?;
        Some((call, Some(functions.unwrapped(function)?)))
    }

    /// From the innermost out to `shared`.
    pub fn sites(
        &self,
        functions: Functions,
        lines: &mut Lines,
        shared: Tagged,
        (offset, is_return): (u32, bool),
    ) -> Option<Vec<Site>> {
        let heap = functions.heap;
        let offset = match is_return {
            true => self.original_return(heap, offset)?.saturating_sub(1),
            false => offset,
        };
        let table = heap.table(self.code.table)?;
        let mut position = position_at(&table, heap.layout.has_breakable_flag, offset);
        let mut sites = Vec::new();
        for _ in 0..MAX_INLINED {
            let mut site =
                |shared| functions.site(lines, &functions.function(shared)?, position.offset());
            let Some(index) = position.inlining() else {
                sites.push(site(shared)?);
                return Some(sites);
            };
            let (call, inlined) = self.inlining(functions, index)?;
            sites.push(site(inlined.unwrap_or(shared))?);
            position = call;
        }
        None
    }
}
