//! The options that the subcommands which run a guest share.

mod counters;
mod sampling;
pub mod units;
mod vm;

pub use counters::source_of;
pub use sampling::SamplingOptions;
pub use vm::{DiskOption, VmOptions};
