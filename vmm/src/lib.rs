//! A minimal KVM machine for x86-64 Linux guests: boot, vCPU threads, serial, ACPI and virtio.
//!
//! A [`VcpuObserver`] can look at a stopped vCPU, handle chosen MSRs and raise an NMI.

mod acpi;
mod boot;
mod bus;
mod cpu_state;
mod cpuid;
mod error;
mod features;
mod interrupt;
mod kick;
mod layout;
mod machine;
mod memory;
mod running;
mod serial;
mod stats;
mod vcpu;
pub mod virtio;

pub use boot::{BootImage, KernelFormat};
pub use cpu_state::cpu_is_qemus;
pub use cpuid::{Cpuid, CpuidLeaf, Vendor};
pub use error::{BoxedError, Error, Result};
pub use interrupt::InterruptLine;
pub use kick::{KickTimer, MonotonicTime, kick_signal};
pub use kvm_bindings::{kvm_regs, kvm_sregs};
pub use layout::MAX_VCPUS;
pub use machine::Machine;
pub use memory::GuestRam;
pub use running::{End, Running};
pub use serial::SerialPort;
pub use stats::VcpuStats;
pub use vcpu::{ExitReason, GeneralProtection, StoppedVcpu, VcpuObserver};
