//! A run of instructions that is entered at its start, and can branch only at its end.
//!
//! An emulator may run one block at any virtual address that maps it, as in a shared library. So a
//! block is known by its physical address, and of its virtual one only by its place in the page.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU16;

use crate::event::Tally;
use crate::{LINE_BYTES, Mode};

const PAGE_BYTES: u64 = 4096;

pub(crate) const IS_CONDITIONAL: u8 = 1;
pub(crate) const IS_INDIRECT: u8 = 2;
pub(crate) const CALLS: u8 = 4;
pub(crate) const RETURNS: u8 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instruction {
    pub bytes: u8,
    pub loads: u8,
    pub stores: u8,
}

/// What a block's last instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    NoBranch,
    /// A direct jump, or a change of privilege. Neither can be mispredicted.
    Jump,
    /// `displacement` counts from the block's end.
    Conditional {
        displacement: i32,
    },
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    /// A return to an address that the block has itself put on the stack, as in a retpoline.
    ReturnAsJump,
}

/// The tallies that a block adds whenever it runs, each in 16 bits of one word.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work(pub u64);

impl Work {
    pub const LANES: [Tally; 4] = [
        Tally::Instructions,
        Tally::Branches,
        Tally::Loads,
        Tally::Stores,
    ];

    pub fn new(count_of: impl Fn(Tally) -> u64) -> Self {
        let in_lane = |tally| count_of(tally) << (u16::BITS * tally as u32);
        Self(Self::LANES.map(in_lane).iter().sum())
    }

    pub fn lanes(self) -> [(Tally, u64); 4] {
        Self::LANES.map(|tally| (tally, self.0 >> (u16::BITS * tally as u32) & 0xffff))
    }
}

/// It fills one line of the host's own cache.
#[derive(Debug)]
#[repr(align(64))]
pub struct Block {
    pub(crate) work: Work,
    pub(crate) physical: u64,
    /// Its end. That tells its branch from others, whichever block leads up to it.
    pub(crate) site: u64,
    /// Where in their pages it starts and ends, and where a conditional branch leads.
    pub(crate) start: u16,
    pub(crate) end: u16,
    pub(crate) target: u16,
    pub(crate) mode: Mode,
    pub(crate) ending: Ending,
    /// The same as bits, which are quicker to tell apart.
    pub(crate) traits: u8,
    /// Where its first lines were last seen in the cache.
    pub(crate) hints: [AtomicU16; 4],
    instructions: Box<[Instruction]>,
}

const _: () = assert!(size_of::<Block>() == 64);

fn in_page(address: u64) -> u16 {
    (address % PAGE_BYTES) as u16
}

impl Block {
    /// Before a processor's first block, and after one that did not end.
    pub(crate) fn none() -> &'static Self {
        static NONE: LazyLock<Block> =
            LazyLock::new(|| Block::new(0, Mode::Kernel, Vec::new(), Ending::NoBranch));
        &NONE
    }

    pub fn new(physical: u64, mode: Mode, instructions: Vec<Instruction>, ending: Ending) -> Self {
        let bytes: u64 = instructions.iter().map(|it| u64::from(it.bytes)).sum();
        let end = physical + bytes;
        let target = match ending {
            Ending::Conditional { displacement } => end.wrapping_add_signed(displacement.into()),
            _ => end,
        };
        let mut block = Self {
            work: Work::default(),
            physical,
            site: end,
            start: in_page(physical),
            end: in_page(end),
            target: in_page(target),
            mode,
            ending,
            traits: match ending {
                Ending::NoBranch | Ending::Jump => 0,
                Ending::Conditional { .. } => IS_CONDITIONAL,
                Ending::Call => CALLS,
                Ending::IndirectJump => IS_INDIRECT,
                Ending::IndirectCall => CALLS | IS_INDIRECT,
                Ending::Return | Ending::ReturnAsJump => RETURNS,
            },
            hints: Default::default(),
            instructions: instructions.into(),
        };
        block.work = block.work_of_last(block.instructions.len());
        block
    }

    /// The lines of the cache that it lies in. Where the next page is, is unknown.
    pub fn lines(&self) -> Range<u64> {
        let end = self.site.min((self.physical | (PAGE_BYTES - 1)) + 1);
        self.physical / LINE_BYTES..end.div_ceil(LINE_BYTES)
    }

    /// For each instruction from the last to the first, its distance from the start and its work.
    pub(crate) fn backwards(&self) -> impl Iterator<Item = (u64, Work)> {
        let mut distance = self.bytes();
        let mut is_branch = self.ending != Ending::NoBranch;
        self.instructions.iter().rev().map(move |instruction| {
            distance -= u64::from(instruction.bytes);
            let branches = std::mem::take(&mut is_branch).into();
            let work = Work::new(|tally| match tally {
                Tally::Branches => branches,
                Tally::Loads => instruction.loads.into(),
                Tally::Stores => instruction.stores.into(),
                _ => 1,
            });
            (distance, work)
        })
    }

    pub(crate) fn work_of_last(&self, instructions: usize) -> Work {
        Work(self.backwards().take(instructions).map(|it| it.1.0).sum())
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.site - self.physical
    }

    /// From the start, to the instruction that holds the byte at `distance`.
    pub(crate) fn instruction_around(&self, distance: u64) -> u64 {
        let mut starts = self.backwards().map(|(start, _)| start);
        starts.find(|&start| start <= distance).unwrap_or(0)
    }

    /// Its virtual address, given any in the same page.
    pub(crate) fn address_near(&self, address: u64) -> u64 {
        address - address % PAGE_BYTES + u64::from(self.start)
    }
}
