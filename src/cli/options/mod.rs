//! The options that the subcommands which run a guest share.

mod counters;
mod geometry;
mod host;
mod sampling;
mod vm;

pub use counters::source_of;
pub use host::{HostOption, hosts};
pub use sampling::{SamplingOptions, hide_what_needs_own_guest};
pub use vm::VmOptions;
