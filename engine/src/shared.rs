//! What all of the engine's threads share.

use std::sync::{Arc, OnceLock};

use protocol::CounterSpec;
use sampler::Sampler;

use crate::gate::Gate;
use crate::guest::{Clock, Guest};
use crate::orders::StandingOrders;

pub struct Shared {
    /// What the job counts. It is set last, so it also says that there is a job.
    pub job: OnceLock<CounterSpec>,
    pub clock: Clock,
    pub orders: Arc<StandingOrders>,
    pub sampler: Arc<Sampler<Guest>>,
    pub gate: Gate,
}
