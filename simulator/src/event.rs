//! What the models count, and the events that are made of those counts.

use std::ops::BitOr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    User,
    Kernel,
}

impl Mode {
    pub(crate) const ALL: [Self; 2] = [Self::User, Self::Kernel];
}

/// The modes in which an event counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Modes {
    pub user: bool,
    pub kernel: bool,
}

impl Modes {
    pub(crate) fn iter(self) -> impl Iterator<Item = Mode> {
        Mode::ALL.into_iter().filter(move |&it| self.includes(it))
    }

    pub(crate) fn includes(self, mode: Mode) -> bool {
        match mode {
            Mode::User => self.user,
            Mode::Kernel => self.kernel,
        }
    }
}

/// The models that run. Instructions, branches, loads and stores are counted with neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Models {
    pub caches: bool,
    pub branches: bool,
}

impl Models {
    pub const ALL: Self = Self {
        caches: true,
        branches: true,
    };

    pub fn suffice_for(self, event: Event) -> bool {
        self | event.models() == self
    }
}

impl BitOr for Models {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            caches: self.caches || other.caches,
            branches: self.branches || other.branches,
        }
    }
}

/// Something that is counted directly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tally {
    Instructions,
    Branches,
    Loads,
    Stores,
    Mispredictions,
    FetchMisses,
    LoadMisses,
    StoreMisses,
    LastLevelLoadMisses,
    /// Of stores and of fetches.
    LastLevelOtherMisses,
}

pub(crate) const TALLIES: usize = Tally::LastLevelOtherMisses as usize + 1;

/// By mode and tally.
pub(crate) type Tallies = [[u64; TALLIES]; Mode::ALL.len()];

/// What [`Event::EstimatedCycles`] adds to an instruction's one cycle.
pub struct Costs {
    pub first_level_miss: u64,
    /// On top of the first level's.
    pub last_level_miss: u64,
    pub branch_miss: u64,
}

pub const COSTS: Costs = Costs {
    first_level_miss: 10,
    last_level_miss: 100,
    branch_miss: 15,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    EstimatedCycles,
    Instructions,
    Branches,
    BranchMisses,
    /// Every access that reaches the last level.
    CacheReferences,
    CacheMisses,
    DataLoads,
    DataLoadMisses,
    DataStores,
    DataStoreMisses,
    FetchMisses,
    LastLevelLoadMisses,
}

impl Event {
    pub(crate) const ALL: [Self; 12] = [
        Self::EstimatedCycles,
        Self::Instructions,
        Self::Branches,
        Self::BranchMisses,
        Self::CacheReferences,
        Self::CacheMisses,
        Self::DataLoads,
        Self::DataLoadMisses,
        Self::DataStores,
        Self::DataStoreMisses,
        Self::FetchMisses,
        Self::LastLevelLoadMisses,
    ];

    /// It is the sum of these tallies, each times its weight.
    pub(crate) fn terms(self) -> &'static [(Tally, u64)] {
        match self {
            Self::EstimatedCycles => &[
                (Tally::Instructions, 1),
                (Tally::Mispredictions, COSTS.branch_miss),
                (Tally::FetchMisses, COSTS.first_level_miss),
                (Tally::LoadMisses, COSTS.first_level_miss),
                (Tally::StoreMisses, COSTS.first_level_miss),
                (Tally::LastLevelLoadMisses, COSTS.last_level_miss),
                (Tally::LastLevelOtherMisses, COSTS.last_level_miss),
            ],
            Self::Instructions => &[(Tally::Instructions, 1)],
            Self::Branches => &[(Tally::Branches, 1)],
            Self::BranchMisses => &[(Tally::Mispredictions, 1)],
            Self::CacheReferences => &[
                (Tally::FetchMisses, 1),
                (Tally::LoadMisses, 1),
                (Tally::StoreMisses, 1),
            ],
            Self::CacheMisses => &[
                (Tally::LastLevelLoadMisses, 1),
                (Tally::LastLevelOtherMisses, 1),
            ],
            Self::DataLoads => &[(Tally::Loads, 1)],
            Self::DataLoadMisses => &[(Tally::LoadMisses, 1)],
            Self::DataStores => &[(Tally::Stores, 1)],
            Self::DataStoreMisses => &[(Tally::StoreMisses, 1)],
            Self::FetchMisses => &[(Tally::FetchMisses, 1)],
            Self::LastLevelLoadMisses => &[(Tally::LastLevelLoadMisses, 1)],
        }
    }

    pub(crate) fn weight_of(self, tally: Tally) -> u64 {
        let term = self.terms().iter().find(|term| term.0 == tally);
        term.map_or(0, |term| term.1)
    }

    pub(crate) fn count(self, modes: Modes, tally_of: impl Fn(Mode, Tally) -> u64) -> u64 {
        // A refund is a tally that has wrapped.
        let in_mode = |mode| {
            let (terms, tally_of) = (self.terms().iter(), &tally_of);
            terms.map(move |&(it, weight)| weight.wrapping_mul(tally_of(mode, it)))
        };
        modes.iter().flat_map(in_mode).fold(0, u64::wrapping_add)
    }

    /// Those that it needs.
    pub fn models(self) -> Models {
        let mut models = Models::default();
        for (tally, _) in self.terms() {
            match tally {
                Tally::Instructions | Tally::Branches | Tally::Loads | Tally::Stores => {}
                Tally::Mispredictions => models.branches = true,
                _ => models.caches = true,
            }
        }
        models
    }
}
