//! One vCPU's models, and how it finds the culprit when an alarm rings.

use crate::block::{IS_INDIRECT, RETURNS, Work};
use crate::cache::{FirstLevel, Hint};
use crate::meter::Meter;
use crate::predictor::Predictor;
use crate::threads::Seat;
use crate::{Block, Culprit, Emulator, Ending, Event, Geometry, Mode, Transfer};

pub(crate) const DATA_HINTS: usize = 4096;

pub(crate) struct Core<'a> {
    pub meter: Meter,
    /// The block that runs, until the next is entered.
    pub block: &'a Block,
    /// Its virtual address, where an alarm may come to need that once it has been left.
    pub block_address: Option<u64>,
    pub is_stopping: bool,
    /// It is stopping, or awaits a misprediction.
    pub needs_care: bool,
    pub code: FirstLevel,
    pub data: FirstLevel,
    /// By the low bits of a virtual line.
    pub data_hints: [Hint; DATA_HINTS],
    pub predictor: Predictor,
    pub seat: Seat,
}

impl Core<'_> {
    pub fn new(geometry: Geometry) -> Box<Self> {
        Box::new(Self {
            meter: Meter::default(),
            block: Block::none(),
            block_address: None,
            is_stopping: false,
            needs_care: false,
            data_hints: [0; DATA_HINTS],
            code: FirstLevel::new(geometry.instructions),
            data: FirstLevel::new(geometry.data),
            predictor: Predictor::new(),
            seat: Seat::default(),
        })
    }

    #[cold]
    pub fn review_work(&mut self, emulator: impl Emulator) {
        let block = self.block;
        self.review_in_block(emulator, |event, mut excess| {
            let is_guilty = |(distance, work): (u64, Work)| {
                let terms = work
                    .lanes()
                    .map(|(tally, count)| count * event.weight_of(tally));
                let rest = excess.checked_sub(terms.iter().sum());
                excess = rest.unwrap_or(0);
                rest.is_none().then_some(distance)
            };
            block.backwards().find_map(is_guilty).unwrap_or(0)
        });
    }

    /// `locate` gives the culprit's distance from the start of the block.
    #[cold]
    pub fn review_in_block(&mut self, emulator: impl Emulator, locate: impl Fn(Event, u64) -> u64) {
        let mode = self.block.mode;
        self.review(emulator, mode, Transfer::Within, |block, event, excess| {
            Some(block.wrapping_add(locate(event, excess)))
        });
        self.note_block_address(emulator);
    }

    #[cold]
    pub fn review_misprediction(&mut self, branch: &Block, emulator: impl Emulator) {
        let (start, noted) = (self.block.start, self.block_address);
        let transfer = Transfer::at(branch.ending);
        self.review(emulator, branch.mode, transfer, |block, _, _| {
            let end = match branch.ending {
                Ending::Conditional { displacement } if start == branch.target => {
                    block.wrapping_add_signed(-i64::from(displacement))
                }
                Ending::Conditional { .. } => block,
                _ => noted?.wrapping_add(branch.bytes()),
            };
            Some(end.wrapping_sub(branch.bytes() - branch.instruction_around(u64::MAX)))
        });
    }

    /// `locate` gives the culprit's address from that of the running block.
    fn review(
        &mut self,
        emulator: impl Emulator,
        mode: Mode,
        into_block: Transfer,
        locate: impl Fn(u64, Event, u64) -> Option<u64>,
    ) {
        let rang = self.meter.review(|event, excess| {
            let block = self.block.address_near(emulator.code_address()?);
            Some(Culprit {
                address: locate(block, event, excess)?,
                mode,
                block,
                into_block,
                out_of_block: Transfer::Within,
            })
        });
        if rang && !std::mem::replace(&mut self.is_stopping, true) {
            emulator.stop();
        }
        self.needs_care = self.is_stopping || self.meter.awaits_misprediction;
    }

    /// Where an indirect branch came from cannot be told from where it led.
    pub fn note_block_address(&mut self, emulator: impl Emulator) {
        let block = self.block;
        let is_indirect = block.traits & (IS_INDIRECT | RETURNS) != 0;
        self.block_address = (self.meter.awaits_misprediction && is_indirect)
            .then(|| Some(block.address_near(emulator.code_address()?)))
            .flatten();
    }
}
