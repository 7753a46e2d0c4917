//! One pass over code that has no table, for where its functions start and its switches lead.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::gaps::find;
use super::instruction::branch_target;
use super::program::Code;
use crate::flat::{u32_at, u64_at};
use crate::memory::index;

/// For one file, since a vCPU may be waiting.
const MAX_INSTRUCTIONS: usize = 1_000_000;
const MAX_ALL_CASES: usize = 1_000_000;
const MAX_CASES: usize = 4096;
/// How many bytes a switch's range check, or its load from the table, may be before its jump.
const REACH: u64 = 48;

pub(super) struct Survey {
    /// The functions that have a symbol, are called, or have their address taken, in order.
    pub starts: Vec<u64>,
    /// Where each jump through a table may go, by the jump's address.
    pub cases: FxHashMap<u64, Vec<u64>>,
}

/// A jump through a table.
#[derive(Clone, Copy)]
struct Switch {
    jump: u64,
    table: u64,
    /// It holds 32-bit distances from its own start, and not addresses.
    is_relative: bool,
    /// By the range check, if one was seen.
    length: Option<usize>,
}

impl Survey {
    pub fn of(code: &Code, gaps: &[Range<u64>], mut starts: Vec<u64>) -> Self {
        let (mut recent, mut switches, mut taken) = (Recent::default(), Vec::new(), Vec::new());
        let instructions = gaps.iter().flat_map(|gap| code.instructions(gap.clone()));
        for instruction in instructions.take(MAX_INSTRUCTIONS) {
            match instruction.mnemonic() {
                Mnemonic::Call => starts.extend(branch_target(&instruction)),
                Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => {
                    taken.push(instruction.ip_rel_memory_address());
                }
                _ => {}
            }
            switches.extend(recent.note(&instruction));
        }
        starts.extend(&taken);
        starts.retain(|&start| find(gaps, start).is_some());
        starts.sort_unstable();
        starts.dedup();
        taken.extend(switches.iter().map(|switch| switch.table));
        taken.sort_unstable();

        let (mut cases, mut room) = (FxHashMap::default(), MAX_ALL_CASES);
        for switch in switches {
            let Some(gap) = find(gaps, switch.jump) else {
                continue;
            };
            let next = starts.partition_point(|&start| start <= switch.jump);
            let start = starts[..next]
                .last()
                .map_or(gap.start, |&it| it.max(gap.start));
            let end = starts.get(next).map_or(gap.end, |&it| it.min(gap.end));
            let following = taken.get(taken.partition_point(|&it| it <= switch.table));
            let mut targets = switch.targets(code, following.copied(), start..end, room);
            room -= targets.len();
            // A case that cannot happen may point just past its function.
            targets.retain(|target| *target != end && starts.binary_search(target).is_err());
            targets.sort_unstable();
            targets.dedup();
            if targets.iter().any(|target| (start..end).contains(target)) {
                cases.insert(switch.jump, targets);
            }
        }
        Self { starts, cases }
    }
}

impl Switch {
    /// With no range check, the table ends at the `following` datum, or where it leaves `function`.
    fn targets(
        self,
        code: &Code,
        following: Option<u64>,
        function: Range<u64>,
        room: usize,
    ) -> Vec<u64> {
        let (bytes, width) = (code.data(self.table), if self.is_relative { 4 } else { 8 });
        let entry = |at| {
            if self.is_relative {
                let distance = u32_at(bytes, at)?.cast_signed();
                self.table.checked_add_signed(distance.into())
            } else {
                u64_at(bytes, at)
            }
        };
        let space = following.map_or(MAX_CASES, |next| index(next - self.table) / width);
        (0..self.length.unwrap_or(space).min(MAX_CASES).min(room))
            .map(|number| number * width)
            .map_while(entry)
            .take_while(|target| match self.length {
                Some(_) => !code.bytes(*target).is_empty(),
                None => (function.start..=function.end).contains(target),
            })
            .collect()
    }
}

/// What the instructions so far have prepared for a switch.
#[derive(Default)]
struct Recent {
    /// The address last put in each general register. A loop may load its table's long before.
    addresses: [Option<u64>; 16],
    /// The constant in the last comparison.
    compared: Option<u64>,
    /// The address of a range check, and the number of values that pass it.
    check: Option<(u64, usize)>,
    /// A load from a table: the jump's address is that of the load until the jump is seen.
    load: Option<Switch>,
}

impl Recent {
    /// Gives the switch that `instruction` completes.
    fn note(&mut self, instruction: &Instruction) -> Option<Switch> {
        let at = instruction.ip();
        let slot = |register: Register| register.is_gpr64().then(|| register.number());
        let is_near = |earlier: u64| at.wrapping_sub(earlier) < REACH;
        let length = self.check.filter(|check| is_near(check.0)).map(|it| it.1);
        let through = |table, is_relative| Switch {
            jump: at,
            table,
            is_relative,
            length,
        };
        let is_absolute =
            instruction.memory_base() == Register::None && instruction.memory_index_scale() == 8;
        let absolute = is_absolute.then(|| through(instruction.memory_displacement64(), false));
        match instruction.mnemonic() {
            Mnemonic::Cmp => self.compared = instruction.try_immediate(1).ok(),
            Mnemonic::Ja => {
                let highest = self.compared.take().and_then(|it| usize::try_from(it).ok());
                self.check = highest.filter(|&it| it < MAX_CASES).map(|it| (at, it + 1));
            }
            Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => {
                self.addresses[slot(instruction.op0_register())?] =
                    Some(instruction.ip_rel_memory_address());
            }
            Mnemonic::Movsxd if instruction.memory_index_scale() == 4 => {
                let table = self.addresses[slot(instruction.memory_base())?];
                self.load = table.map(|table| through(table, true));
            }
            Mnemonic::Mov if is_absolute => self.load = absolute,
            _ if instruction.flow_control() == FlowControl::Next => {}
            _ => {
                let load = self.load.take().filter(|load| is_near(load.jump));
                self.check = None;
                return match (instruction.flow_control(), instruction.op0_kind()) {
                    (FlowControl::IndirectBranch, OpKind::Memory) => absolute,
                    (FlowControl::IndirectBranch, _) => Some(Switch { jump: at, ..load? }),
                    _ => None,
                };
            }
        }
        None
    }
}
