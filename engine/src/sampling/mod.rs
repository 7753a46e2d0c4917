//! Taking samples: when, of whom, and where they wait for the front end.

mod code;
mod dump;
mod ring;
mod sleepers;
mod ticker;
mod tracer;

use std::sync::Arc;

pub use code::{CodeRegister, KernelCodeCapture};
pub use dump::Dump;
use guest_walker::GuestKernel;
pub use ring::{Batch, Ring};
pub use sleepers::SleeperSampler;
pub use ticker::{Firing, Ticker};
pub use tracer::{CpuState, Ram, Tracer};

use crate::orders::{Clock, StandingOrders};
use crate::protocol::Sampling;

/// What all threads of a run share.
pub struct Shared {
    pub sampling: Sampling,
    pub clock: Clock,
    pub orders: Arc<StandingOrders>,
    pub ram: Ram,
    /// `None` for a kernel that cannot be walked, which can still be run.
    pub kernel: Option<Arc<GuestKernel>>,
    pub code: CodeRegister,
    /// One for each vCPU.
    pub rings: Vec<Ring>,
    pub dump: Dump,
}
