//! Marks from the workload: the FIFO that takes them, and the `vmprof-mark` command that writes it.

mod command;
mod fifo;
mod lines;
mod requests;
mod syntax;

pub use command::{COMMAND, command};
pub use fifo::Marks;
