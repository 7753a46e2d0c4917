//! Counters: the register models a guest sees, what feeds them, and when the next overflow is due.
//!
//! A VMM keeps one [`VcpuPmu`] for each vCPU, and tells it how long the vCPU ran between exits.

mod cores;
pub mod event;
mod feed;
mod guest;
mod host;
pub mod model;
mod notice;
mod perf;
mod period;
mod platform;
mod rings;
mod scaling;
mod simulated;
mod source;
mod vcpu;

pub use cores::read_host_files;
pub use host::Request;
pub use notice::{Notice, Notices};
pub use perf::{RunningTimer, hold_perf_hooks};
pub use period::{Overflow, Period, Scatter};
pub use platform::{Platform, Vcpu};
pub use source::{NoSource, Source, Sources};
pub use vcpu::VcpuPmu;
