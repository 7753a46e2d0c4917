//! One run of a guest, from its options to its exit status. Every running subcommand is one.

mod activity;
mod attached;
mod dispatch;
mod header;
mod hooks;
mod postmortem;
mod prepare;
mod run;
mod signals;
mod status_line;
mod supervisor;

pub use attached::{Attached, Finished};
pub use run::Session;
pub use signals::catch as catch_signals;
