//! Takes samples, code and the agent's news to a listener, such as the writer of a recording.

mod code;
mod collector;
mod event;
mod local;
mod queue;
mod recording;
mod stacks;

pub use code::{Disks, KernelFiles, NAMELESS, Symfs, map};
pub use code::{check_types, explain_lack, kernel_source, read_types};
pub use collector::{Collector, CollectorOptions, GuestFiles};
pub use event::{Event, Listener};
pub use queue::EventReceiver;
pub use recording::{OutputPath, Rotation, RunFacts, WriteError, Writer};
