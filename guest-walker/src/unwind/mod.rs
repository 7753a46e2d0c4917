//! Steps from frame to frame, in the kernel and in user code.

mod cache;
pub(crate) mod code;
mod entry;
mod expression;
mod frame_code;
mod frame_owner;
mod go;
mod kernel;
mod kernel_fallback;
mod progress;
mod step;
mod user;
mod user_code;
mod user_fallback;
mod vouched;

pub(crate) use entry::{SavedRegisters, UserEntry};
pub(crate) use kernel::{KernelRules, KernelWalk};
pub(crate) use progress::{Arrival, push};
use progress::{Position, Progress};
pub use user::UserUnwinder;
