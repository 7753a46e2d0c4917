//! Intel's architectural performance monitoring, version 2.

use std::ops::Range;

use super::registers::{
    COUNTER_MASK, COUNTER_WIDTH, EVENT_CODE, Fault, Programming, Registers, add_wrapping,
    decode_select, index_in,
};
use crate::event::{Counter, Rings};

const VERSION: u32 = 2;
const GENERAL: usize = 4;
/// Linux 6.12 miscounts if a hypervisor offers none, so all three exist even with no source.
const FIXED: [Counter; 3] = [Counter::Instructions, Counter::Cycles, Counter::RefCycles];

const RDPMC_GENERAL: Range<u32> = 0..4;
const RDPMC_FIXED: Range<u32> = 0x4000_0000..0x4000_0003;
const IA32_PMC: Range<u32> = 0xc1..0xc5;
const IA32_PERFEVTSEL: Range<u32> = 0x186..0x18a;
const IA32_FIXED_CTR: Range<u32> = 0x309..0x30c;
const IA32_FIXED_CTR_CTRL: u32 = 0x38d;
const IA32_PERF_GLOBAL_STATUS: u32 = 0x38e;
const IA32_PERF_GLOBAL_CTRL: u32 = 0x38f;
const IA32_PERF_GLOBAL_OVF_CTRL: u32 = 0x390;
pub const MSRS: [Range<u32>; 6] = [
    RDPMC_GENERAL,
    RDPMC_FIXED,
    IA32_PMC,
    IA32_PERFEVTSEL,
    IA32_FIXED_CTR,
    IA32_FIXED_CTR_CTRL..IA32_PERF_GLOBAL_OVF_CTRL + 1,
];

/// The upper half is reserved, and so is AnyThread before version 3.
const SELECT_BITS: u64 = 0xffdf_ffff;
const FIXED_OS: u64 = 1;
const FIXED_USR: u64 = 2;
const FIXED_PMI: u64 = 8;
const FIXED_CTRL_BITS: u64 = (FIXED_OS | FIXED_USR | FIXED_PMI) * 0x111;
const GENERAL_BITS: u64 = (1 << GENERAL) - 1;
const GLOBAL_BITS: u64 = GENERAL_BITS | ((1 << FIXED.len()) - 1) << 32;
const OVF_BUFFER_AND_COND_CHGD: u64 = 3 << 62;

/// The architectural events and their codes, in the order of their bits in CPUID.
const ARCHITECTURAL: [(Counter, u64); 7] = [
    (Counter::Cycles, 0x003c),
    (Counter::Instructions, 0x00c0),
    (Counter::RefCycles, 0x013c),
    (Counter::CacheReferences, 0x4f2e),
    (Counter::CacheMisses, 0x412e),
    (Counter::Branches, 0x00c4),
    (Counter::BranchMisses, 0x00c5),
];

/// EAX, EBX, ECX and EDX of CPUID leaf 0xA, with the events that have no source marked unavailable.
pub fn perfmon_leaf(has_source: impl Fn(Counter) -> bool) -> [u32; 4] {
    let length = |msrs: Range<u32>| msrs.end - msrs.start;
    let (mut events, mut unavailable) = (0, 0);
    for (counter, _) in ARCHITECTURAL {
        unavailable |= u32::from(!has_source(counter)) << events;
        events += 1;
    }
    let general = VERSION | length(IA32_PMC) << 8 | COUNTER_WIDTH << 16 | events << 24;
    let fixed = length(IA32_FIXED_CTR) | COUNTER_WIDTH << 5;
    [general, unavailable, 0, fixed]
}

pub struct Intel {
    selects: [u64; GENERAL],
    counts: [u64; GENERAL + FIXED.len()],
    fixed_ctrl: u64,
    global_ctrl: u64,
    global_status: u64,
}

impl Default for Intel {
    fn default() -> Self {
        Self {
            selects: Default::default(),
            counts: Default::default(),
            fixed_ctrl: 0,
            // So that software written for version 1, which has no global control, still counts.
            global_ctrl: GENERAL_BITS,
            global_status: 0,
        }
    }
}

fn global_bit(slot: usize) -> u64 {
    1 << slot.checked_sub(GENERAL).map_or(slot, |fixed| 32 + fixed)
}

fn within(value: u64, defined_bits: u64) -> Result<u64, Fault> {
    (value & !defined_bits == 0).then_some(value).ok_or(Fault)
}

impl Registers for Intel {
    fn read(&self, msr: u32) -> Result<u64, Fault> {
        let among = |range| index_in(&range, msr);
        if let Some(slot) = among(IA32_PMC).or(among(RDPMC_GENERAL)) {
            Ok(self.counts[slot])
        } else if let Some(fixed) = among(IA32_FIXED_CTR).or(among(RDPMC_FIXED)) {
            Ok(self.counts[GENERAL + fixed])
        } else if let Some(slot) = among(IA32_PERFEVTSEL) {
            Ok(self.selects[slot])
        } else {
            match msr {
                IA32_FIXED_CTR_CTRL => Ok(self.fixed_ctrl),
                IA32_PERF_GLOBAL_STATUS => Ok(self.global_status),
                IA32_PERF_GLOBAL_CTRL => Ok(self.global_ctrl),
                IA32_PERF_GLOBAL_OVF_CTRL => Ok(0),
                _ => Err(Fault),
            }
        }
    }

    fn write(&mut self, msr: u32, value: u64) -> Result<(), Fault> {
        let among = |range| index_in(&range, msr);
        if let Some(slot) = among(IA32_PMC) {
            // Only the low half is written, and bit 31 fills the rest.
            let extended = (value << 32).cast_signed() >> 32;
            self.counts[slot] = extended.cast_unsigned() & COUNTER_MASK;
        } else if let Some(fixed) = among(IA32_FIXED_CTR) {
            self.counts[GENERAL + fixed] = within(value, COUNTER_MASK)?;
        } else if let Some(slot) = among(IA32_PERFEVTSEL) {
            self.selects[slot] = within(value, SELECT_BITS)?;
        } else {
            match msr {
                IA32_FIXED_CTR_CTRL => self.fixed_ctrl = within(value, FIXED_CTRL_BITS)?,
                IA32_PERF_GLOBAL_CTRL => self.global_ctrl = within(value, GLOBAL_BITS)?,
                IA32_PERF_GLOBAL_OVF_CTRL => {
                    self.global_status &= !within(value, GLOBAL_BITS | OVF_BUFFER_AND_COND_CHGD)?;
                }
                _ => return Err(Fault),
            }
        }
        Ok(())
    }

    fn counts(&self) -> &[u64] {
        &self.counts
    }

    fn programming(&self, slot: usize) -> Option<Programming> {
        if self.global_ctrl & global_bit(slot) == 0 {
            return None;
        }
        let Some(fixed) = slot.checked_sub(GENERAL) else {
            let code = self.selects[slot] & EVENT_CODE;
            let known = ARCHITECTURAL.iter().find(|(_, known)| *known == code);
            let counter = known.map_or(Counter::Raw(code), |(counter, _)| *counter);
            return decode_select(self.selects[slot], counter);
        };
        let control = self.fixed_ctrl >> (4 * fixed);
        Some(Programming {
            counter: FIXED[fixed],
            rings: Rings::new(control & FIXED_USR != 0, control & FIXED_OS != 0)?,
            interrupts: control & FIXED_PMI != 0,
        })
    }

    fn add(&mut self, slot: usize, events: u64) -> bool {
        let wrapped = add_wrapping(&mut self.counts[slot], events);
        if wrapped {
            self.global_status |= global_bit(slot);
        }
        wrapped
    }
}
