//! What gets booted: finding, fetching and unpacking kernels, their modules and QEMU, and the
//! initramfs. It fetches debug files too.

mod apt;
mod archive;
mod cache;
mod compression;
mod config;
mod debuginfod;
mod depmod;
mod derived;
pub mod emulated_host;
mod error;
mod initramfs;
mod kernel;
mod local;
mod mirror;
mod module_index;
mod modules;
mod package;
mod qemu;
mod repository;
mod spec;
mod store;
mod transport;
mod vmlinux;
mod zip_header;

pub use cache::Cache;
pub use config::{Driver, KernelConfig, Requirement, Severity};
pub use debuginfod::{Artifact, Debuginfod};
pub use error::Error;
pub use initramfs::Initramfs;
pub use kernel::Kernel;
pub use modules::Module;
pub use qemu::StoredQemu;
pub use spec::{KernelSpec, Series};
pub use store::StoredKernel;
pub use vmlinux::{ImageError, Vmlinux};
pub use zip_header::name_in_zip_header;
