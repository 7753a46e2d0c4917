//! The agent's boot configuration, and the messages it exchanges with the host.
//!
//! The host embeds the agent it was built with, so the protocol carries no version.

mod config;
mod framing;
mod messages;
mod perf_map;
pub mod self_test;

pub use config::*;
pub use framing::*;
pub use messages::*;
pub use perf_map::{MAX_JIT_NAME, parse_perf_map};
