//! Counters: the guest's virtual PMU, and the events that vmprof samples or counts itself.

mod accounts;
mod identity;
mod offer;
mod shared;
mod vcpu;

pub use shared::Counters;
pub use vcpu::VcpuCounters;
