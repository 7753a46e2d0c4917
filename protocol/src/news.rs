//! What the engine has to tell the user.

use guest_walker::RdpmcUnknown;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// By [`crate::Orders::stop`].
    Stopped,
    PowerOff,
    Reset,
    TripleFault,
    Failed(Failure),
}

/// The front end could not answer. It knows why, and tells the user itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("the front end refused a request")]
pub struct Refused;

impl From<Refused> for std::io::Error {
    fn from(refused: Refused) -> Self {
        Self::other(refused)
    }
}

/// Why the engine could not run a guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Machine(#[from] MachineError),
    #[error(transparent)]
    FrontEnd(#[from] Refused),
    #[error("cannot confine the engine: {0}; --no-sandbox does without")]
    Sandbox(MachineError),
    #[error("the cached kernel tables are damaged; delete vmprof's cache")]
    KernelTables,
    #[error(transparent)]
    Detours(#[from] sampler::Refusal),
}

/// A `vmm::Error` by its message, since it can hold what cannot leave its process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct MachineError(String);

impl MachineError {
    pub fn new(error: impl std::error::Error) -> Self {
        Self(error.to_string())
    }
}

/// Something that the user should hear once, and that does not end the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Notice {
    #[error("{0}")]
    Counters(pmu::Notice),
    #[error("the guest gets no PMU: {0} (`--pmu off` silences this)")]
    NoGuestPmu(Withheld),
    #[error(
        "this kernel's random generator is not one that vmprof knows, so the same seed gives the same bytes only while no input changes"
    )]
    UnknownGenerator,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Withheld {
    #[error("this processor is neither Intel's nor AMD's")]
    UnknownVendor,
    #[error("only an AMD processor can offer that model")]
    NotAmd,
    #[error("its kernel's symbols could not be read")]
    NoKernelTables,
    #[error(transparent)]
    UnknownSites(#[from] RdpmcUnknown),
    #[error("its kernel has no RDPMC at {0:#x}, where its image has one")]
    SiteMoved(u64),
    #[error(transparent)]
    NoMsrFilter(#[from] MachineError),
}
