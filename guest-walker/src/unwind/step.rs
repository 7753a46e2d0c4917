//! Applies one rule: turns a user frame's registers into its caller's.

use super::expression::evaluate;
use super::{Arrival, Position};
use crate::registers::Context;
use crate::registers::number::{COUNT, RBP, RIP, RSP};
use crate::table::rule::{CALLEE_SAVED, Cfa, Recovery, Standard};
use crate::{End, GuidedFrame, Place, Process, VirtAddr};

/// A frame's registers. Few saved registers are ever needed, so they are read only then.
///
/// Registers without a rule keep their values, even those that the ABI lets a callee change:
/// hand-written assembly keeps frame bases in them across calls to its own routines.
#[derive(Clone, Copy)]
pub(super) struct UserFrame {
    context: Context,
    /// Where each of `CALLEE_SAVED` is in memory, or 0 if `context` has it.
    saved_at: [u64; 6],
}

impl UserFrame {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            saved_at: [0; 6],
        }
    }

    /// A frame of which nothing else is known.
    pub fn at(ip: VirtAddr, sp: VirtAddr) -> Self {
        let mut context = Context::default();
        context.set(RIP, ip.0);
        context.set(RSP, sp.0);
        Self::new(context)
    }

    pub fn with_only(ip: VirtAddr, sp: VirtAddr, bp: u64) -> Self {
        let mut frame = Self::at(ip, sp);
        frame.context.set(RBP, bp);
        frame
    }

    pub fn for_guide(&self, place: Place, arrival: Arrival, process: &impl Process) -> GuidedFrame {
        let is_interrupted = arrival == Arrival::Interrupted;
        let has_all = is_interrupted && self.context.known == Context::ALL;
        let mut saved = [None; 6];
        for (slot, number) in CALLEE_SAVED.into_iter().enumerate() {
            saved[slot] = match self.saved_at[slot] {
                0 => self.context.get(number),
                at => process.read_u64(VirtAddr(at)),
            };
        }
        GuidedFrame {
            place,
            is_interrupted,
            saved,
            registers: self
                .context
                .values
                .first_chunk()
                .copied()
                .filter(|_| has_all),
        }
    }

    pub fn ip(&self) -> VirtAddr {
        self.context.ip()
    }

    pub fn sp(&self) -> VirtAddr {
        self.context.sp()
    }

    #[inline]
    pub fn position(&self) -> Position {
        Position {
            ip: self.ip(),
            sp: self.sp(),
        }
    }

    #[inline(always)]
    pub fn register(&self, number: u8, process: &impl Process) -> Result<u64, End> {
        match CALLEE_SAVED
            .iter()
            .position(|&saved| saved == number)
            .map(|slot| self.saved_at[slot])
        {
            None | Some(0) => self.context.get(number).ok_or(End::BadFrame),
            Some(at) => process.read_u64(VirtAddr(at)).ok_or(End::Unmapped),
        }
    }

    #[inline]
    pub fn apply(&mut self, rule: &Standard, process: &impl Process) -> Result<(), End> {
        self.apply_from(self.sp(), rule, process).map(drop)
    }

    /// Takes and gives the position by value, so that a loop can keep it in registers.
    #[inline(always)]
    pub fn apply_from(
        &mut self,
        sp: VirtAddr,
        rule: &Standard,
        process: &impl Process,
    ) -> Result<Position, End> {
        let base = if rule.base == RSP {
            sp
        } else {
            VirtAddr(self.register(rule.base, process)?)
        };
        let cfa = base.offset(rule.offset);
        let return_address = process.read_u64(cfa.minus(8u32)).ok_or(End::Unmapped)?;
        for (at, offset) in self.saved_at.iter_mut().zip(rule.saved) {
            *at = if offset == 0 {
                *at
            } else {
                cfa.offset(offset).0
            };
        }
        self.context.values[usize::from(RSP)] = cfa.0;
        self.context.values[usize::from(RIP)] = return_address;
        Ok(Position {
            ip: VirtAddr(return_address),
            sp: cfa,
        })
    }

    /// Go saves only RBP, just below the return address, and then points RBP at that place.
    pub fn apply_go(
        &mut self,
        size: u32,
        arrival: Arrival,
        process: &impl Process,
    ) -> Result<(), End> {
        let offset = i32::try_from(size)
            .ok()
            .and_then(|size| size.checked_add(8))
            .ok_or(End::BadFrame)?;
        // While a stack is being moved, its frame pointers still point into the old one.
        let is_saved = arrival == Arrival::Call && size > 0
            || self.register(RBP, process) == Ok(self.sp().plus(size).minus(8u32).0);
        let saved = if is_saved {
            Standard::BY_FRAME_POINTER.saved
        } else {
            [0; 6]
        };
        self.apply(
            &Standard {
                base: RSP,
                offset,
                saved,
            },
            process,
        )
    }

    /// Applies `Rule::General`.
    pub fn apply_general(
        &mut self,
        mut stored: &[u8],
        count: u8,
        process: &impl Process,
    ) -> Result<(), End> {
        let callee = self.with_all_read(process);
        let read = |at| process.read_u64(at);
        let register = |number| callee.get(number).ok_or(End::BadFrame);
        let cfa = match take(&mut stored)? {
            Cfa::Register { base, offset } => register(base)?.wrapping_add_signed(offset),
            Cfa::Expression(expression) => evaluate(expression, None, &callee, read)?,
        };
        let mut caller = callee;
        caller.set(RSP, cfa);
        for _ in 0..count {
            let (number, recovery): (u8, Recovery) = take(&mut stored)?;
            let load = |at| read(VirtAddr(at)).ok_or(End::Unmapped);
            let value = match recovery {
                Recovery::Lost => Err(End::BadFrame),
                Recovery::AtOffset(offset) => load(cfa.wrapping_add_signed(offset)),
                Recovery::IsOffset(offset) => Ok(cfa.wrapping_add_signed(offset)),
                Recovery::InRegister(other) => register(other),
                Recovery::AtExpression(expression) => {
                    evaluate(expression, Some(cfa), &callee, read).and_then(load)
                }
                Recovery::IsExpression(expression) => {
                    evaluate(expression, Some(cfa), &callee, read)
                }
            };
            match value {
                _ if usize::from(number) >= COUNT => return Err(End::BadFrame),
                Ok(value) => caller.set(number, value),
                Err(end) if matches!(number, RIP | RSP) => return Err(end),
                Err(_) => caller.known &= !(1 << number),
            }
        }
        *self = Self::new(caller);
        Ok(())
    }

    /// Takes the registers from the `ucontext` that the kernel put on the stack for a signal.
    pub fn apply_signal_return(&mut self, process: &impl Process) -> Result<(), End> {
        const MCONTEXT: u64 = 40;
        const ORDER: [u8; COUNT] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, RSP, RIP];
        let mut context = Context::default();
        for (offset, number) in (MCONTEXT..).step_by(8).zip(ORDER) {
            context.set(
                number,
                process
                    .read_u64(self.sp().plus(offset))
                    .ok_or(End::Unmapped)?,
            );
        }
        *self = Self::new(context);
        Ok(())
    }

    fn with_all_read(&self, process: &impl Process) -> Context {
        let mut context = self.context;
        for number in CALLEE_SAVED {
            match self.register(number, process) {
                Ok(value) => context.set(number, value),
                Err(_) => context.known &= !(1 << number),
            }
        }
        context
    }
}

fn take<'a, T: serde::Deserialize<'a>>(stored: &mut &'a [u8]) -> Result<T, End> {
    let (value, rest) = postcard::take_from_bytes(stored).map_err(|_| End::BadFrame)?;
    *stored = rest;
    Ok(value)
}
