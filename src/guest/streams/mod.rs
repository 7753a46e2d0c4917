//! The command's standard streams.

mod input;
mod output;
mod shared;
mod workload;

pub use shared::Options;
pub use workload::Workload;
