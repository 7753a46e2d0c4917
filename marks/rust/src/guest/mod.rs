//! How a program in a guest reaches vmprof.

mod fifo;
mod syscall;

pub use fifo::{is_present, send};
pub use syscall::{hold, release, thread_id};
