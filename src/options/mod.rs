//! The options that the subcommands which run a guest share.

mod sampling;
mod units;
mod vm;

pub use sampling::SamplingOptions;
pub use vm::{DiskOption, VmOptions};
