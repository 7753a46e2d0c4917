//! Why the engine could not run a guest.

use crate::link::Refused;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Machine(#[from] vmm::Error),
    #[error(transparent)]
    FrontEnd(#[from] Refused),
    #[error("the cached kernel tables are damaged; delete vmprof's cache")]
    KernelTables,
}
