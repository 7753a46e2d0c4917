//! Where in the VMM's process each part of the guest's RAM is.
//!
//! KVM does not tell, and each VMM has its own way. So places are tried until the guest's own page tables
//! lead to what its registers say that they must.

mod checks;
mod pieces;
mod search;

pub use pieces::Layout;
pub use search::{HostMemory, find};
