//! Runs blocks and accesses through one vCPU's models at a time.

use std::sync::atomic::Ordering::Relaxed;

use crate::block::{CALLS, IS_CONDITIONAL, IS_INDIRECT, RETURNS};
use crate::cache::{LastLevel, low_bits};
use crate::event::Tally;
use crate::predictor::Predictor;
use crate::threads::Threads;
use crate::vcpu::{Core, DATA_HINTS};
use crate::{Access, Block, Board, Emulator, Geometry, LINE_BYTES, Step, Transfer};

/// Where a line was found.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    FirstLevel,
    LastLevel,
    Memory,
}

/// A vCPU's work is told between [`Self::resume`] and [`Self::suspend`].
pub struct Simulator<'a> {
    core: Box<Core<'a>>,
    vcpu: u8,
    /// By vCPU, but for the one above.
    parked: Vec<Option<Box<Core<'a>>>>,
    last_level: LastLevel,
    geometry: Geometry,
    board: &'a Board,
    threads: Threads,
}

impl<'a> Simulator<'a> {
    pub fn new(geometry: Geometry, board: &'a Board) -> Self {
        Self {
            core: Core::new(geometry),
            vcpu: 0,
            parked: (0..=u8::MAX).map(|_| None).collect(),
            last_level: LastLevel::new(geometry.last_level),
            geometry,
            board,
            threads: Threads::default(),
        }
    }

    pub fn resume(&mut self, vcpu: u8) {
        if vcpu != self.vcpu {
            let core = self.parked[usize::from(vcpu)].take();
            let core = core.unwrap_or_else(|| Core::new(self.geometry));
            self.parked[usize::from(self.vcpu)] = Some(std::mem::replace(&mut self.core, core));
            self.vcpu = vcpu;
        }
        if let Some(thread) = self.board.panel(vcpu).take_seated() {
            self.settle();
            self.core.seat.thread = thread;
        }
        self.core.is_stopping = false;
        self.core.meter.arm(self.board.panel(vcpu));
        self.core.needs_care = self.core.meter.awaits_misprediction;
        self.forget_translations();
    }

    /// `unfinished` is how many instructions of the last block did not run.
    pub fn suspend(&mut self, unfinished: usize) {
        let out_of_block = match unfinished {
            0 => Transfer::at(self.core.block.ending),
            _ => {
                self.abandon_block(unfinished);
                Transfer::Fault
            }
        };
        (self.core.meter).publish(self.board.panel(self.vcpu), out_of_block);
        if self.core.seat.thread != 0 {
            self.board.panel(self.vcpu).set_held(self.settle());
        }
    }

    /// The block that runs counts as coming before the step.
    pub fn follow(&mut self, step: Step) {
        self.settle();
        (self.threads).follow(step, &mut self.core.seat, &self.board.timesheet);
    }

    /// Brings the timesheet up to date. Returns whether the vCPU's thread is held.
    fn settle(&mut self) -> bool {
        let Core { meter, seat, .. } = &mut *self.core;
        (self.threads).settle(seat, meter.tallies(), &self.board.timesheet)
    }

    /// The last so many instructions of the block did not run.
    #[cold]
    pub fn abandon_block(&mut self, unfinished: usize) {
        let block = std::mem::replace(&mut self.core.block, Block::none());
        (self.core.meter).take_back(block.mode, block.work_of_last(unfinished));
    }

    /// Virtual addresses may from now on mean other memory.
    pub fn forget_translations(&mut self) {
        self.core.data.forget_keys();
    }

    /// Lets go of every block that it has been told of.
    pub fn forget_blocks(&mut self) {
        let cores = self.parked.iter_mut().flatten().chain([&mut self.core]);
        cores.for_each(|core| core.block = Block::none());
    }

    /// The block is about to run. `LINES` is the number of its [`Block::lines`], any number over 3 if that is, or 0 to
    /// leave the caches out. These are constants because this is most of a simulation's time.
    #[inline(always)]
    pub fn enter<const LINES: u64, const BRANCHES: bool>(
        &mut self,
        block: &'a Block,
        emulator: impl Emulator,
    ) {
        let core = &mut *self.core;
        let previous = std::mem::replace(&mut core.block, block);
        if BRANCHES && !predict(&mut core.predictor, previous, block) {
            return self.enter_slowly(LINES > 0, Some(previous), emulator);
        }
        let first_line = block.physical / LINE_BYTES;
        let mut revisit = |nth: usize| {
            core.code
                .revisit(block.hints[nth].load(Relaxed), first_line + nth as u64)
        };
        let is_cached = match LINES {
            0 => true,
            1 => revisit(0),
            2 => revisit(0) && revisit(1),
            3 => revisit(0) && revisit(1) && revisit(2),
            _ => false,
        };
        if !is_cached || core.needs_care {
            self.enter_slowly(LINES > 0, None, emulator);
        } else if core.meter.add_work(block.mode, block.work) {
            self.core.review_work(emulator);
        }
    }

    #[inline(never)]
    fn enter_slowly(
        &mut self,
        has_caches: bool,
        mispredicted: Option<&Block>,
        emulator: impl Emulator,
    ) {
        let block = self.core.block;
        if self.core.is_stopping {
            self.core.meter.forget_culprits();
        }
        if let Some(branch) = mispredicted
            && self.core.meter.add_miss(branch.mode, Tally::Mispredictions)
        {
            self.core.review_misprediction(branch, emulator);
        }
        if has_caches {
            for line in block.lines() {
                self.fetch(line, emulator);
            }
        }
        if self.core.meter.add_work(block.mode, block.work) {
            self.core.review_work(emulator);
        }
        self.core.note_block_address(emulator);
    }

    /// `reach` is the distance to the access's last byte, or any greater one within a line.
    #[inline(always)]
    pub fn access(
        &mut self,
        address: u64,
        reach: u8,
        access: impl Access,
        emulator: impl Emulator,
    ) {
        let key = address / LINE_BYTES;
        let hint = self.core.data_hints[low_bits(key, DATA_HINTS)];
        let may_straddle = address % LINE_BYTES + u64::from(reach) >= LINE_BYTES;
        if may_straddle || !self.core.data.revisit(hint, key) {
            self.access_slowly(address, access, emulator);
        }
    }

    /// An access that lies in two lines misses once at most, at each level.
    #[inline(never)]
    fn access_slowly(&mut self, address: u64, access: impl Access, emulator: impl Emulator) {
        let last = address.wrapping_add(access.bytes() - 1);
        let mut depth = self.access_line(address, access);
        if last / LINE_BYTES != address / LINE_BYTES {
            depth = depth.max(self.access_line(last, access));
        }
        if depth == Depth::FirstLevel {
            return;
        }
        let tallies = match access.is_store() {
            true => [Tally::StoreMisses, Tally::LastLevelOtherMisses],
            false => [Tally::LoadMisses, Tally::LastLevelLoadMisses],
        };
        if self.add_misses(depth, tallies) {
            self.core
                .review_in_block(emulator, |_, _| access.distance());
        }
    }

    #[inline(always)]
    fn access_line(&mut self, address: u64, access: impl Access) -> Depth {
        let Some(line) = access.physical(address).map(|it| it / LINE_BYTES) else {
            return Depth::FirstLevel;
        };
        let (is_hit, hint) = self.core.data.access(address / LINE_BYTES, line);
        self.core.data_hints[low_bits(address / LINE_BYTES, DATA_HINTS)] = hint;
        self.depth(is_hit, line)
    }

    fn fetch(&mut self, line: u64, emulator: impl Emulator) {
        let (block, code) = (self.core.block, &mut self.core.code);
        let hint = &block.hints[low_bits(line - block.physical / LINE_BYTES, block.hints.len())];
        if code.revisit(hint.load(Relaxed), line) {
            return;
        }
        let (is_hit, slot) = code.access(line, line);
        hint.store(slot, Relaxed);
        let depth = self.depth(is_hit, line);
        if self.add_misses(depth, [Tally::FetchMisses, Tally::LastLevelOtherMisses]) {
            let distance = (line * LINE_BYTES).saturating_sub(block.physical);
            self.core
                .review_in_block(emulator, |_, _| block.instruction_around(distance));
        }
    }

    /// Passes a miss of the first level on to the last.
    #[inline(always)]
    fn depth(&mut self, is_first_level_hit: bool, line: u64) -> Depth {
        match is_first_level_hit {
            true => Depth::FirstLevel,
            false if self.last_level.access(line) => Depth::LastLevel,
            false => Depth::Memory,
        }
    }

    /// Returns whether a review is due.
    #[inline(always)]
    fn add_misses(&mut self, depth: Depth, [first, last]: [Tally; 2]) -> bool {
        let (meter, mode) = (&mut self.core.meter, self.core.block.mode);
        (depth > Depth::FirstLevel && meter.add_miss(mode, first))
            | (depth > Depth::LastLevel && meter.add_miss(mode, last))
    }
}

/// Whether the branch at the end of `from` was predicted, or was no branch to `to` at all: an
/// interrupt can come between any two blocks.
#[inline(always)]
fn predict(predictor: &mut Predictor, from: &Block, to: &Block) -> bool {
    if from.traits & IS_CONDITIONAL != 0 {
        return match to.start {
            start if start == from.target => predictor.conditional(from.site, true),
            start if start == from.end => predictor.conditional(from.site, false),
            _ => true,
        };
    }
    if from.traits & RETURNS != 0 {
        return predictor.returned(to.start) || from.mode != to.mode;
    }
    if from.traits & CALLS != 0 {
        predictor.call(from.end);
    }
    from.traits & IS_INDIRECT == 0
        || from.mode != to.mode
        || predictor.indirect(from.site, to.physical)
}
