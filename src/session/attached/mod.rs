//! A run on a guest that another VMM has started. It has no engine, agent or services.

mod kernel;
mod run;

pub use run::{Attached, Finished};
