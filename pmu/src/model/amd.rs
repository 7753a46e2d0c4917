//! AMD's core counters, legacy and `PERFCTR_CORE`. There is no overflow status: a driver sees that a
//! counter's top bit has cleared.

use std::ops::Range;

use super::registers::{
    COUNTER_MASK, EVENT_CODE, Fault, Programming, Registers, add_wrapping, decode_select, index_in,
};
use crate::event::Counter;

pub const LEGACY_COUNTERS: usize = 4;
pub const CORE_COUNTERS: usize = 6;

const RDPMC: Range<u32> = 0..6;
/// Four `PerfEvtSel`, then four `PerfCtr`. They alias the first four core counters.
const LEGACY: Range<u32> = 0xc001_0000..0xc001_0008;
/// `PERF_CTL` and `PERF_CTR` in turn.
const CORE: Range<u32> = 0xc001_0200..0xc001_020c;
pub const MSRS: [Range<u32>; 3] = [RDPMC, LEGACY, CORE];

const EVENT_HIGH: u64 = 0xf << 32;
/// Bits 19, 21, 36 to 39 and 42 up are reserved. They read as zero and writing them is harmless.
const SELECT_BITS: u64 = 0x0000_030f_ffd7_ffff;

pub struct Amd {
    counters: usize,
    selects: [u64; CORE_COUNTERS],
    counts: [u64; CORE_COUNTERS],
}

enum Register {
    Select(usize),
    Count(usize),
}

impl Amd {
    pub fn new(counters: usize) -> Self {
        Self {
            counters,
            selects: [0; CORE_COUNTERS],
            counts: [0; CORE_COUNTERS],
        }
    }

    fn register(&self, msr: u32) -> Result<Register, Fault> {
        let core = index_in(&CORE, msr).filter(|_| self.counters == CORE_COUNTERS);
        match (index_in(&LEGACY, msr), core) {
            (Some(at @ ..LEGACY_COUNTERS), _) => Ok(Register::Select(at)),
            (Some(at), _) => Ok(Register::Count(at - LEGACY_COUNTERS)),
            (_, Some(at)) if at % 2 == 0 => Ok(Register::Select(at / 2)),
            (_, Some(at)) => Ok(Register::Count(at / 2)),
            (None, None) => Err(Fault),
        }
    }
}

impl Registers for Amd {
    fn read(&self, msr: u32) -> Result<u64, Fault> {
        if let Some(slot) = index_in(&RDPMC, msr) {
            return self.counts().get(slot).copied().ok_or(Fault);
        }
        Ok(match self.register(msr)? {
            Register::Select(slot) => self.selects[slot],
            Register::Count(slot) => self.counts[slot],
        })
    }

    fn write(&mut self, msr: u32, value: u64) -> Result<(), Fault> {
        match self.register(msr)? {
            Register::Select(slot) => self.selects[slot] = value & SELECT_BITS,
            Register::Count(slot) => self.counts[slot] = value & COUNTER_MASK,
        }
        Ok(())
    }

    fn counts(&self) -> &[u64] {
        &self.counts[..self.counters]
    }

    fn programming(&self, slot: usize) -> Option<Programming> {
        let select = self.selects[slot];
        // Linux has one code for each cache event before Zen and another on it.
        let counter = match select & (EVENT_CODE | EVENT_HIGH) {
            0x76 => Counter::Cycles,
            0x1_0000_0120 => Counter::RefCycles,
            0xc0 => Counter::Instructions,
            0xc2 => Counter::Branches,
            0xc3 => Counter::BranchMisses,
            0x077d | 0xff60 => Counter::CacheReferences,
            0x077e | 0x0964 => Counter::CacheMisses,
            code => Counter::Raw(code),
        };
        decode_select(select, counter)
    }

    fn add(&mut self, slot: usize, events: u64) -> bool {
        add_wrapping(&mut self.counts[slot], events)
    }
}
