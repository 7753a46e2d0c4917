//! Ruby. Each fiber has a stack of control frames, which is matched with the native frames of `vm_exec`.

mod code;
mod description;
mod frames;
mod heap;
mod iseq;
mod jit;
mod layout;
mod names;
mod thread_local;
mod vm;

pub(crate) use description::{Description, SIGN, recognise};
pub(crate) use vm::Vm;

pub(crate) const VERSIONS: &str = "Ruby 3.1 to 4.0, built with optimisation";
