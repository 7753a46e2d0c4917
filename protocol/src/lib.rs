//! The calls that the engine makes to the front end, and the ways in which they travel.
//!
//! The engine asks through a [`Link`], and the front end implements [`FrontEnd`]. Both are made from
//! one list, in [`calls`], so neither can give or expect the wrong reply:
//!
//! ```
//! fn job(link: &protocol::Link) -> Result<protocol::Job, protocol::Refused> {
//!     link.ask(protocol::calls::GetJob {})
//! }
//! ```
//!
//! ```compile_fail
//! fn job(link: &protocol::Link) -> Result<protocol::Job, protocol::Refused> {
//!     link.ask(protocol::calls::GetSpec {})
//! }
//! ```
//!
//! Both sides come from one build, so nothing here is versioned. Every time is in nanoseconds on
//! the engine's clock, from the moment the machine was made.

pub mod calls;
mod child;
mod code;
mod counters;
pub mod frame;
mod known_code;
mod link;
mod news;
mod poll;
pub mod socket;
mod spec;
mod violation;

pub use calls::{Bytes, CHUNK_BYTES, Call, FrontEnd, Request};
pub use child::TiedChild;
pub use code::{Code, Identity, is_program};
pub use counters::{
    CounterSpec, ExactEvent, Exits, PmuOffer, PmuSpec, Reading, Readings, ThreadWork, Totals,
};
pub use known_code::{CodeSource, KnownCode};
pub use link::{Link, Service, Transport};
pub use news::{Ending, Failure, MachineError, Notice, Refused, Withheld};
pub use poll::{Orders, Progress};
pub use spec::{Blob, Job, NetworkCard, Spec};
pub use violation::Violation;
