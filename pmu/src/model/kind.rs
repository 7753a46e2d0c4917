//! The models that a guest can be offered.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::registers::Registers;
use super::{amd, intel};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Model {
    /// Four counters, as on the K7.
    AmdLegacy,
    /// Six counters, announced by `PERFCTR_CORE`.
    AmdCore,
    /// Architectural performance monitoring version 2: four general and three fixed counters.
    Intel,
}

impl Model {
    /// The registers as they are after a reset.
    pub fn registers(self) -> Box<dyn Registers> {
        match self {
            Self::AmdLegacy => Box::new(amd::Amd::new(amd::LEGACY_COUNTERS)),
            Self::AmdCore => Box::new(amd::Amd::new(amd::CORE_COUNTERS)),
            Self::Intel => Box::new(intel::Intel::default()),
        }
    }

    /// The MSRs that must reach [`Registers`].
    pub fn msrs(self) -> &'static [Range<u32>] {
        match self {
            Self::AmdLegacy | Self::AmdCore => &amd::MSRS,
            Self::Intel => &intel::MSRS,
        }
    }
}
