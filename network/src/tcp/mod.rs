//! A TCP connection is two: one with the guest, through smoltcp, and one of the host's kernel.

mod endpoint;
mod opening;
mod places;
mod relay;

pub use endpoint::{Endpoint, Window};
pub use opening::{Opening, Published};
pub use places::{Place, Places};
