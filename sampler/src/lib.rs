//! When to sample a guest, and what a sample is. It sees the guest only as a [`Machine`].
//!
//! A run has one [`Sampler`]. Each vCPU's thread has a [`VcpuSampler`], which says when to stop the
//! vCPU and puts its samples in a ring. One other thread has the [`Gatherer`], which empties the rings
//! and samples the tasks that are not running.

#![forbid(unsafe_code)]

mod countdown;
mod dump;
mod gatherer;
mod hooks;
mod host_time;
mod install;
mod kernel_code;
mod kernel_events;
mod machine;
mod plan;
mod processes;
mod rewind;
mod ring;
mod sample;
mod seen_process;
mod shared;
mod sleepers;
mod stack;
mod sweeps;
mod tally;
mod ticker;
mod tracer;
mod vcpu;
mod wakeups;
mod watches;

pub use gatherer::{Gatherer, Sink};
pub use hooks::Refusal;
pub use machine::{
    Absence, Alarm, Clock, CodeRegister, CpuState, Identified, Machine, Patcher, StoppedVcpu,
    Vcpus, Work,
};
pub use plan::{KernelEvent, KernelEventKind, Sampling, Target, TimerSpec};
pub use ring::RING_BYTES;
pub use sample::{Mode, SampleFrame, SampleHeader, Samples};
pub use seen_process::SeenProcess;
pub use shared::Sampler;
pub use tally::Tally;
pub use ticker::Firing;
pub use vcpu::VcpuSampler;
