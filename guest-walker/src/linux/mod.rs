//! The running kernel's data structures, read through the layouts that its BTF gave.

mod areas;
mod calls;
mod descriptors;
mod displaced;
mod files;
mod jit_dumps;
mod loaded_code;
mod maple;
mod memory_names;
mod page_cache;
mod path;
mod placement;
mod process;
mod process_facts;
mod program_head;
mod recent_mappings;
mod red_black;
mod sleepers;
mod task;
mod view;
mod waits;

pub(crate) use files::Files;
use files::file_key;
pub use loaded_code::KernelFunction;
pub(crate) use loaded_code::LoadedCode;
pub(crate) use placement::Cpu;
pub use placement::GuestKernel;
pub(crate) use process::GuestProcess;
pub use process_facts::ProcessFacts;
pub use sleepers::{Sleeper, TaskState};
pub(crate) use task::TaskRef;
pub use task::{SystemCall, Task};
pub(crate) use view::KernelView;
pub(crate) use waits::Waiter;
