//! What the guest is served: its kernel, files, disks, network, console and streams.

mod agent_link;
mod boot;
mod clock;
mod console;
mod disk;
mod drives;
mod environment;
mod hiding;
mod networking;
mod outbox;
mod plan;
mod request;
mod services;
mod streams;
mod terminal;

pub use services::{HostTraits, Services};
