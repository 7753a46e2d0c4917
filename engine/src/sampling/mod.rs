//! Taking samples: when, of whom, and where they wait for the front end.

mod code;
mod dump;
mod host_time;
mod ring;
mod sleepers;
mod ticker;
mod tracer;

use std::sync::{Arc, LazyLock, OnceLock};

pub use code::{CodeRegister, KernelCodeCapture};
pub use dump::Dump;
use guest_walker::GuestKernel;
pub use host_time::HostTime;
pub use ring::{Batch, Ring};
pub use sleepers::SleeperSampler;
pub use ticker::{Firing, Ticker};
pub use tracer::{CpuState, Ram, Tracer};

use crate::gate::Gate;
use crate::orders::{Clock, StandingOrders};
use crate::protocol::{Job, Sampling};

/// What all threads of a run share.
pub struct Shared {
    /// Unset while the guest boots.
    pub job: OnceLock<Job>,
    pub clock: Clock,
    pub orders: Arc<StandingOrders>,
    pub ram: Ram,
    /// `None` for a kernel that cannot be walked, which can still be run.
    pub kernel: Option<Arc<GuestKernel>>,
    pub code: CodeRegister,
    /// One for each vCPU.
    pub rings: Vec<Ring>,
    pub dump: Dump,
    pub gate: Gate,
}

impl Shared {
    /// Until there is a job, nothing is sampled.
    pub fn sampling(&self) -> &Sampling {
        static NOTHING: LazyLock<Sampling> = LazyLock::new(Sampling::default);
        self.job.get().map_or(&NOTHING, |job| &job.sampling)
    }
}
