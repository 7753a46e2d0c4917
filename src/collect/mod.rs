//! Takes samples, code and the agent's news to a listener, such as the writer of a recording.

mod code;
mod collector;
mod event;
mod queue;
mod recording;
mod stacks;

pub use code::KernelFiles;
pub use code::Symfs;
pub use collector::{Collector, GuestFiles};
pub use event::{Event, Listener};
pub use queue::EventReceiver;
pub use recording::{OutputPath, RunFacts, WriteError, Writer};
