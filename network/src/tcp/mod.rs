//! A TCP connection is two: one with the guest, through smoltcp, and one of the host's kernel.

mod endpoint;
mod opening;
mod relay;

pub use endpoint::Endpoint;
pub use opening::{Opening, Published};
