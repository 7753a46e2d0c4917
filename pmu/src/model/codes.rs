//! What a model-specific event code means to the simulator. On a host's PMU it is passed on as it is.

use super::kind::Model;
use crate::event::Counter;

/// Those that Linux gives for perf's cache events, before Zen and on it.
const AMD: [(u64, Counter); 6] = [
    (0x0040, Counter::L1DataLoads),
    (0x0141, Counter::L1DataLoadMisses),
    (0xc860, Counter::L1DataLoadMisses),
    (0x0081, Counter::L1InstructionMisses),
    (0x037d, Counter::LastLevelLoads),
    (0x037e, Counter::LastLevelLoadMisses),
];

/// The same, on Sapphire Rapids.
const INTEL: [(u64, Counter); 4] = [
    (0x81d0, Counter::L1DataLoads),
    (0xe124, Counter::L1DataLoadMisses),
    (0x82d0, Counter::L1DataStores),
    (0xe424, Counter::L1InstructionMisses),
];

/// Neither vendor has a code for each of these, so both models take the same made-up ones. Linux puts
/// no constraint on their event number.
const OWN: [(u64, Counter); 8] = [
    (0x019f, Counter::L1DataLoads),
    (0x029f, Counter::L1DataLoadMisses),
    (0x039f, Counter::L1DataStores),
    (0x049f, Counter::L1DataStoreMisses),
    (0x059f, Counter::L1InstructionMisses),
    (0x069f, Counter::LastLevelLoads),
    (0x079f, Counter::LastLevelLoadMisses),
    (0x089f, Counter::TscTicks),
];

impl Model {
    pub(crate) fn simulated_meaning(self, counter: Counter) -> Counter {
        let vendors = match self {
            Self::AmdLegacy | Self::AmdCore => &AMD[..],
            Self::Intel => &INTEL,
        };
        let mut known = vendors.iter().chain(&OWN);
        let found = known.find(|(code, _)| counter == Counter::Raw(*code));
        found.map_or(counter, |(_, meaning)| *meaning)
    }
}

/// How a guest with a simulated PMU of any model asks for `counter`.
pub fn in_simulating_guest(counter: Counter) -> Counter {
    let found = OWN.iter().find(|(_, meaning)| *meaning == counter);
    found.map_or(counter, |(code, _)| Counter::Raw(*code))
}
