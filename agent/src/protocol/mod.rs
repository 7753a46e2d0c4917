//! The agent's boot configuration, and the messages it exchanges with the host.
//!
//! The host embeds the agent it was built with, so the protocol carries no version.

mod config;
mod framing;
mod messages;
pub mod self_test;

pub use config::*;
pub use framing::*;
pub use messages::*;
