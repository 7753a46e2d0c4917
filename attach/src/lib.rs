//! Samples a guest that another VMM runs, through KVM's and Linux's own interfaces.
//!
//! KVM takes no ioctl from another process, but it can be asked to leave a vCPU's registers in the page
//! that it shares with the VMM. So a sample stops the vCPU's thread with ptrace, reads that page and
//! the VMM's memory, and lets go of the thread. [`Vm::attach`] finds all of these, and a [`Sampled`]
//! guest then runs the sampler over them.

mod error;
mod guardian;
mod guest;
mod layout;
mod loader;
mod memory;
mod priority;
mod process;
mod run_page;
mod sampled;
mod stop;
mod threads;
mod ticking;
mod vcpu;
mod vm;
mod watch;

pub use error::Error;
pub use process::{Listing, RunningVm, running_vms};
pub use sampled::{Dump, Observer, Sampled};
pub use vm::Vm;
pub use watch::Ending;
