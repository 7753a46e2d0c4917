//! Works out rows for code that has no unwind information: all of musl, lld's PLT, start-up code.
//!
//! From each function's start, every path is followed while the stack's depth is tracked. The
//! result is kept only if it is consistent: the stack must be empty at each return and tail call.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rustc_hash::{FxHashMap, FxHashSet};

use super::gaps::{find, gaps};
use super::guess::Signs;
use super::instruction::{branch_target, is_padding};
use super::program::Code;
use super::rows::Rows;
use super::stack_state::StackState;
use super::survey::Survey;

/// Instructions to decode for one file, since a vCPU may be waiting. Code beyond this is left to
/// the frame pointer. All of musl takes a tenth of it.
const BUDGET: u32 = 3_000_000;
/// How many calls deep to look for proof that a function never returns.
const MAX_CALL_DEPTH: u32 = 8;

/// Addresses at which something is known to start.
pub(super) struct Seeds {
    pub entry: Option<u64>,
    pub plt: Option<u64>,
    pub functions: Vec<u64>,
}

/// Adds rows for whatever in `text` is not `described`. Both are sorted and free of overlaps.
pub(super) fn add_rows(
    code: &Code,
    text: &[Range<u64>],
    described: &[Range<u64>],
    seeds: &Seeds,
    rows: &mut Rows,
) {
    let gaps = gaps(code, text, described);
    let known = seeds.functions.iter().copied().chain(seeds.entry).collect();
    let Survey { starts, cases } = Survey::of(code, &gaps, known);
    let mut analysis = Analysis {
        code,
        described,
        gaps,
        starts: starts.iter().copied().collect(),
        cases: &cases,
        returns: FxHashMap::default(),
        accepted: FxHashMap::default(),
        budget: BUDGET,
    };
    if let Some(entry) = seeds.entry {
        analysis.attempt(entry, StackState::OUTERMOST);
    }
    if let Some(plt) = seeds.plt
        && analysis
            .decode(plt)
            .is_some_and(|first| first.mnemonic() == Mnemonic::Push)
    {
        analysis.attempt(plt, StackState::PLT_HEAD);
    }
    for start in starts {
        analysis.attempt(start, StackState::ENTRY);
    }
    analysis.sweep();

    let mut accepted: Vec<(u64, Step)> = analysis.accepted.into_iter().collect();
    accepted.sort_unstable_by_key(|&(address, _)| address);
    for run in accepted.chunk_by(|(_, step), (next, _)| step.next == *next) {
        rows.begin(run[0].0..run[run.len() - 1].1.next);
        for (address, step) in run {
            let rule = step.state.rule(rows);
            rows.push(*address, rule);
        }
    }
}

/// One analysed instruction.
#[derive(Clone, Copy)]
struct Step {
    state: StackState,
    /// The address after it.
    next: u64,
    /// It jumps through a pointer, or through a table that was not found.
    is_indirect_jump: bool,
}

struct Analysis<'a> {
    code: &'a Code<'a>,
    described: &'a [Range<u64>],
    gaps: Vec<Range<u64>>,
    starts: FxHashSet<u64>,
    cases: &'a FxHashMap<u64, Vec<u64>>,
    /// Whether the function at an address may return.
    returns: FxHashMap<u64, bool>,
    accepted: FxHashMap<u64, Step>,
    budget: u32,
}

impl<'a> Analysis<'a> {
    /// Decodes one instruction, if it is in a gap.
    fn decode(&mut self, address: u64) -> Option<Instruction> {
        find(&self.gaps, address)?;
        self.decode_anywhere(address)
    }

    fn decode_anywhere(&mut self, address: u64) -> Option<Instruction> {
        self.budget = self.budget.checked_sub(1)?;
        Some(Decoder::with_ip(64, self.code.bytes(address), address, DecoderOptions::NONE).decode())
    }

    /// Where the jump at `address` may go, if it is through a known table.
    fn cases_of(&mut self, address: u64) -> &'a [u64] {
        let cases = self.cases.get(&address).map_or(&[][..], Vec::as_slice);
        self.budget = (self.budget).saturating_sub(cases.len().try_into().unwrap_or(u32::MAX));
        cases
    }

    /// Tries what no path has reached: as a case of the switch before it, or as a function.
    fn sweep(&mut self) {
        for gap in self.gaps.clone() {
            let (mut address, mut switch) = (gap.start, None);
            while address < gap.end {
                if self.starts.contains(&address) {
                    switch = None;
                }
                if let Some(step) = self.accepted.get(&address) {
                    // With an empty stack it may as well be a tail call.
                    if step.is_indirect_jump && step.state.sp != StackState::ENTRY.sp {
                        switch = Some(step.state).filter(|state| !state.outermost);
                    }
                    address = step.next;
                    continue;
                }
                let Some(first) = self.decode(address) else {
                    return;
                };
                let explained = !is_padding(&first)
                    && (switch.is_some_and(|state| self.attempt(address, state))
                        || self.attempt(address, StackState::ENTRY));
                if !explained {
                    address = self.end_of_block(first);
                }
            }
        }
    }

    fn end_of_block(&mut self, mut instruction: Instruction) -> u64 {
        while !is_padding(&instruction)
            && matches!(
                instruction.flow_control(),
                FlowControl::Next
                    | FlowControl::Call
                    | FlowControl::IndirectCall
                    | FlowControl::ConditionalBranch
            )
            && !self.accepted.contains_key(&instruction.next_ip())
            && let Some(next) = self.decode(instruction.next_ip())
        {
            instruction = next;
        }
        instruction.next_ip()
    }

    /// Accepts all that can be reached from `start` in `state`, if it is consistent.
    fn attempt(&mut self, start: u64, state: StackState) -> bool {
        if self.accepted.contains_key(&start) {
            return true;
        }
        self.explore(start, state)
            .map(|steps| self.accepted.extend(steps))
            .is_some()
    }

    fn explore(&mut self, start: u64, state: StackState) -> Option<FxHashMap<u64, Step>> {
        let mut steps: FxHashMap<u64, Step> = FxHashMap::default();
        let mut pending = vec![(start, state)];
        let mut signs = Signs::default();
        while let Some((address, mut state)) = pending.pop() {
            if let Some(earlier) = steps.get(&address) {
                state = state.meet(earlier.state);
                if state == earlier.state {
                    continue;
                }
            }
            let instruction = self
                .decode(address)
                .filter(|instruction| !instruction.is_invalid())?;
            let flow = instruction.flow_control();
            let is_indirect = flow == FlowControl::IndirectBranch;
            let cases = if is_indirect {
                self.cases_of(address)
            } else {
                &[]
            };
            let is_indirect_jump = is_indirect && cases.is_empty();
            steps.insert(
                address,
                Step {
                    state,
                    next: instruction.next_ip(),
                    is_indirect_jump,
                },
            );
            if flow == FlowControl::Return && (state.outermost || !fits(state, StackState::ENTRY)) {
                return None;
            }

            let after = state.after(&instruction);
            signs.note(&instruction, after);
            let (jump, next) = self.successors(&instruction, MAX_CALL_DEPTH);
            for target in [jump, next]
                .into_iter()
                .flatten()
                .chain(cases.iter().copied())
            {
                match self.expected_at(target, start) {
                    Expected::Anything => pending.push((target, after)),
                    Expected::State(expected) if fits(after, expected) => signs.leaves = true,
                    Expected::Unknown if self.starts.contains(&start) => {}
                    Expected::State(_) | Expected::Unknown => return None,
                }
            }
        }
        (self.starts.contains(&start) || signs.support_a_guess()).then_some(steps)
    }

    /// Whether nothing but padding lies between `address` and another function.
    fn ends_function(&mut self, mut address: u64) -> bool {
        while !self.starts.contains(&address) {
            match self.decode(address) {
                Some(instruction) if is_padding(&instruction) => address = instruction.next_ip(),
                Some(_) => return false,
                None => break,
            }
        }
        true
    }

    fn expected_at(&self, target: u64, start: u64) -> Expected {
        if let Some(step) = self.accepted.get(&target) {
            Expected::State(step.state)
        } else if let Some(function) = find(self.described, target) {
            if function.start == target {
                Expected::State(StackState::ENTRY)
            } else {
                Expected::Unknown
            }
        } else if find(&self.gaps, target).is_none() {
            Expected::Unknown
        } else if target != start && self.starts.contains(&target) {
            Expected::State(StackState::ENTRY)
        } else {
            Expected::Anything
        }
    }

    /// Where `instruction` may jump to, and where it may go on to, within its function.
    fn successors(
        &mut self,
        instruction: &Instruction,
        call_depth: u32,
    ) -> (Option<u64>, Option<u64>) {
        let (target, next) = (branch_target(instruction), Some(instruction.next_ip()));
        match instruction.flow_control() {
            _ if instruction.mnemonic() == Mnemonic::Hlt => (None, None),
            FlowControl::Call | FlowControl::IndirectCall => {
                let returns = instruction.mnemonic() != Mnemonic::Call
                    || self.call_may_return(instruction, call_depth);
                (None, next.filter(|_| returns))
            }
            FlowControl::Next => (None, next),
            FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend => (target, next),
            FlowControl::UnconditionalBranch => (target, None),
            _ => (None, None),
        }
    }

    fn call_may_return(&mut self, call: &Instruction, call_depth: u32) -> bool {
        // After a call that does not return, the next function may follow directly.
        match find(self.described, call.ip()) {
            Some(function) => call.next_ip() < function.end,
            None => {
                !self.ends_function(call.next_ip())
                    && branch_target(call).is_none_or(|callee| self.may_return(callee, call_depth))
            }
        }
    }

    fn may_return(&mut self, function: u64, call_depth: u32) -> bool {
        if let Some(&known) = self.returns.get(&function) {
            return known;
        }
        let Some(call_depth) = call_depth.checked_sub(1) else {
            return true;
        };
        self.returns.insert(function, true);
        let mut seen = FxHashSet::default();
        let mut pending = vec![function];
        while let Some(address) = pending.pop() {
            let Some(instruction) = self.decode_anywhere(address).filter(|it| !it.is_invalid())
            else {
                return true;
            };
            let cases = match instruction.flow_control() {
                FlowControl::IndirectBranch if self.cases.contains_key(&address) => {
                    self.cases_of(address)
                }
                FlowControl::Return | FlowControl::IndirectBranch => return true,
                _ => &[],
            };
            let (jump, next) = self.successors(&instruction, call_depth);
            pending.extend(
                [jump, next]
                    .into_iter()
                    .flatten()
                    .chain(cases.iter().copied())
                    .filter(|&target| seen.insert(target)),
            );
        }
        self.returns.insert(function, false);
        false
    }
}

/// What the code at the target of a jump is already known to need.
enum Expected {
    Anything,
    State(StackState),
    /// It is the middle of a function that has a table.
    Unknown,
}

fn fits(state: StackState, expected: StackState) -> bool {
    state
        .sp
        .zip(expected.sp)
        .is_none_or(|(depth, expected)| depth == expected)
}
