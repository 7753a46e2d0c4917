//! What takes Criterion's place in a guest.

mod batches;
mod calibration;
mod plan;
mod run;

pub use batches::Batches;
pub use plan::{Plan, pattern_filter};
pub use run::Run;
