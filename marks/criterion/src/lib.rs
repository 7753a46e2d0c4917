//! Criterion, with each benchmark a region when it runs under vmprof.
//!
//! Depend on this crate under Criterion's name, and change no source:
//!
//! ```toml
//! criterion = { package = "vmprof-criterion", path = "vmprof/marks/criterion" }
//! ```
//!
//! Outside a guest, the real Criterion does everything. In one, each benchmark is warmed up and
//! then run as one region, named by its id, for `VMPROF_REGION_MS` milliseconds (100) or more.

#[cfg(feature = "async")]
mod async_bencher;
mod bencher;
mod group;
mod guest;
mod id;
mod macros;
mod manager;

pub use criterion::*;

#[cfg(feature = "async")]
pub use async_bencher::AsyncBencher;
pub use bencher::Bencher;
pub use group::BenchmarkGroup;
pub use id::BenchmarkId;
pub use manager::Criterion;

/// What stands behind each of the types that shadow Criterion's.
enum Backend<Real, Guest> {
    Real(Real),
    Guest(Guest),
}
