//! What the tests, benchmarks and fuzz targets share: compilers, a traced process and a guest under QEMU.

pub mod allocations;
pub mod host_process;
pub mod hostile;
pub mod jit_dumps;
pub mod moments;
pub mod qemu;
pub mod register;
pub mod sampled;
pub mod symbols;
pub mod synthetic;
mod tools;
pub mod traced;

pub use tools::{decode, shell};
