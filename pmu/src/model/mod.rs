//! The PMU's registers as a guest sees them, with no notion of time or of the host.

mod amd;
mod codes;
mod intel;
mod kind;
mod registers;

pub use codes::in_simulating_guest;
pub use intel::perfmon_leaf;
pub use kind::Model;
pub use registers::{COUNTER_MASK, COUNTER_WIDTH, Fault, Programming, Registers};
