//! Finds the instructions at a function's start that a jump can replace, as they are in memory.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};

use super::hook::{Hook, Unhookable};
use crate::linux::KernelView;
use crate::memory::index;
use crate::{PhysicalMemory, VirtAddr};

pub(super) const JUMP_BYTES: usize = 5;
const FTRACE_NOP: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];
const CALL: u8 = 0xe8;
const INT3: u8 = 0xcc;
/// ENDBR64, and what the kernel makes of one that is never a target.
const LANDING_PADS: [[u8; 4]; 3] = [
    [0xf3, 0x0f, 0x1e, 0xfa],
    [0x66, 0x0f, 0x1f, 0x00],
    [0x0f, 0x1f, 0x40, 0xd6],
];
/// A function that is followed by padding seems to be as long as that.
const MAX_FUNCTION: u64 = 128 << 10;
const MAX_KNOWN_SITES: usize = 1 << 18;

pub(super) struct Moved {
    pub instruction: Instruction,
    /// Where in it a displacement from RIP is.
    pub displacement_at: Option<usize>,
}

pub(super) struct Entry {
    pub at: VirtAddr,
    pub bytes: Vec<u8>,
    pub moved: Vec<Moved>,
}

impl Entry {
    pub fn read<M: PhysicalMemory + ?Sized>(
        view: &KernelView<M>,
        hook: &Hook,
    ) -> Result<Self, Unhookable> {
        let (tables, function) = (view.tables, hook.function);
        hook.check_place(tables)?;
        let extent = tables.function(function).filter(|it| it.start == function);
        let length = extent
            .ok_or(Unhookable::NotCompiled)?
            .end
            .saturating_sub(function);
        let (start, mut code) = (
            view.slid(function),
            vec![0; index(length.min(MAX_FUNCTION))],
        );
        view.read(start, &mut code).ok_or(Unhookable::Freed)?;

        let pad = (LANDING_PADS.iter().find(|it| code.starts_with(*it))).map_or(0, |it| it.len());
        let has_nop = code[pad..].starts_with(&FTRACE_NOP);
        // While the guest traces the function, that NOP is a call.
        let kept = pad + FTRACE_NOP.len() * usize::from(has_nop || code.get(pad) == Some(&CALL));
        let sites: Vec<_> = (known_sites(view).map(|site| site.above(start)))
            .filter(|&offset| offset < code.len() as u64)
            .collect();
        let calls = leading_calls(&code, kept);
        let after = |skipped: usize| {
            let entry = Self::decode(start, &code, skipped)?;
            let end = skipped + entry.bytes.len();
            let is_kept_call = |at| at < skipped && calls.contains(&at);
            if is_jumped_into(&code, kept..end) {
                Err(Unhookable::JumpedInto)
            } else if (sites.iter().map(|&at| index(at))).any(|at| at < end && !is_kept_call(at)) {
                Err(Unhookable::KnownSite)
            } else {
                Ok(entry)
            }
        };
        // Every call of the function gets past its first call too, which leaves no use for the flags.
        // vmprof's own hooks need the arguments.
        after(kept).or_else(|why| {
            let later = calls.first().filter(|_| !hook.is_vetted);
            later
                .and_then(|call| after(call + JUMP_BYTES).ok())
                .ok_or(why)
        })
    }

    /// Those that follow the first `kept` bytes of a function.
    pub fn decode(start: VirtAddr, function: &[u8], kept: usize) -> Result<Self, Unhookable> {
        let (at, code) = (start.plus(kept as u64), function.get(kept..).unwrap_or(&[]));
        let mut decoder = Decoder::with_ip(64, code, at.0, DecoderOptions::NONE);
        let mut moved = Vec::new();
        while decoder.position() < JUMP_BYTES {
            let instruction = decoder.decode();
            let is_last = decoder.position() >= JUMP_BYTES;
            let target = VirtAddr(instruction.near_branch_target());
            let (is_movable, goes_on) = match instruction.flow_control() {
                FlowControl::Next => (instruction.mnemonic() != Mnemonic::Hlt, true),
                // A cold part lies elsewhere, and may come back to the next instruction.
                FlowControl::ConditionalBranch => {
                    let stays = target.above(start) < function.len() as u64;
                    (
                        instruction.is_jcc_short_or_near() && (is_last || stays),
                        true,
                    )
                }
                FlowControl::Call => (instruction.is_call_near(), false),
                FlowControl::UnconditionalBranch => (instruction.is_jmp_short_or_near(), false),
                FlowControl::Return => (instruction.mnemonic() == Mnemonic::Ret, false),
                _ => (false, false),
            };
            if !is_movable {
                return Err(Unhookable::Immovable);
            }
            let offsets = decoder.get_constant_offsets(&instruction);
            moved.push(Moved {
                instruction,
                displacement_at: (instruction.is_ip_rel_memory_operand())
                    .then(|| offsets.displacement_offset()),
            });
            if !goes_on {
                break;
            }
        }
        // A return is followed by traps, which nothing executes.
        let bytes = (code.get(..decoder.position().max(JUMP_BYTES)))
            .filter(|bytes| bytes[decoder.position()..].iter().all(|&it| it == INT3))
            .ok_or(Unhookable::Immovable)?;
        let bytes = bytes.to_vec();
        Ok(Self { at, bytes, moved })
    }
}

/// The offsets of the direct calls that come before any branch.
fn leading_calls(function: &[u8], from: usize) -> Vec<usize> {
    let code = function.get(from..).unwrap_or_default();
    (Decoder::with_ip(64, code, from as u64, DecoderOptions::NONE).into_iter())
        .take_while(|it| it.flow_control() == FlowControl::Next || it.is_call_near())
        .filter(|it| it.is_call_near() && it.len() == JUMP_BYTES)
        .map(|it| index(it.ip()))
        .collect()
}

fn is_jumped_into(function: &[u8], offsets: Range<usize>) -> bool {
    (Decoder::new(64, function, DecoderOptions::NONE).into_iter())
        .filter(|it| it.op0_kind() == OpKind::NearBranch64 && !it.is_call_near())
        .any(|it| offsets.contains(&index(it.near_branch_target())))
}

fn known_sites<M: PhysicalMemory + ?Sized>(view: &KernelView<M>) -> impl Iterator<Item = VirtAddr> {
    (view.tables.facts.hooks.known_sites.iter())
        .flat_map(|(table, size)| table.clone().step_by(usize::from(*size).max(1)))
        .take(MAX_KNOWN_SITES)
        .map(|entry| view.slid(entry))
        .filter_map(|entry| Some(entry.offset(view.u32(entry)?.cast_signed())))
}
