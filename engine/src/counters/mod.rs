//! Counters: the guest's virtual PMU, and the events that vmprof samples or counts itself.

use std::sync::Arc;

use guest_walker::GuestKernel;
use serde::{Deserialize, Serialize};
use vmm::{BoxedError, Machine, MonotonicTime, StoppedVcpu, VcpuObserver};

use crate::sampling::Firing;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CounterSpec {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {}

pub(crate) struct Counters;

impl Counters {
    pub fn attach(
        _machine: &mut Machine,
        _spec: &CounterSpec,
        _kernel: Option<Arc<GuestKernel>>,
    ) -> Result<Self, BoxedError> {
        Ok(Self)
    }

    pub fn vcpu(&self, _cpu: u8, _vcpu: &mut StoppedVcpu) -> Result<VcpuCounters, BoxedError> {
        Ok(VcpuCounters)
    }

    pub fn take_notices(&self) -> Vec<String> {
        Vec::new()
    }

    pub fn totals(&self) -> Vec<Totals> {
        Vec::new()
    }
}

pub(crate) struct VcpuCounters;

impl VcpuCounters {
    pub fn set_measuring(&mut self, _measuring: bool) {}

    pub fn deadline(&self) -> Option<MonotonicTime> {
        None
    }

    pub fn next_overflow(&mut self) -> Option<Firing> {
        None
    }
}

impl VcpuObserver for VcpuCounters {}
