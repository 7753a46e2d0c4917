//! What all of the engine's threads share.

use std::sync::{Arc, OnceLock};

use guest_walker::GuestKernel;
use parking_lot::Mutex;
use protocol::Job;
use sampler::Sampler;
use simulator::Board;

use crate::gate::Gate;
use crate::guest::{Clock, Guest};
use crate::orders::StandingOrders;
use crate::randomness::Randomness;
use crate::threads::ThreadCounter;

pub struct Shared {
    /// It is set once the sampler has its plan.
    pub job: OnceLock<Job>,
    pub kernel: Option<Arc<GuestKernel>>,
    pub board: Option<&'static Board>,
    /// These two are set up by the first vCPU that finds them wanted, if the kernel allows.
    pub threads: Arc<OnceLock<Option<Mutex<ThreadCounter>>>>,
    pub randomness: OnceLock<Option<Mutex<Randomness>>>,
    pub clock: Clock,
    pub orders: Arc<StandingOrders>,
    pub sampler: Arc<Sampler<Guest>>,
    pub gate: Gate,
}
