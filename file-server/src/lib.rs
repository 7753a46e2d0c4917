//! Serves host folders to the guest, by answering the FUSE requests of its two virtio-fs devices.
//!
//! The guest's kernel is not trusted. A request names a file by a number from `nodes`, and
//! `tree` turns that into a descriptor that cannot lie outside the shared folder.
//!
//! Round trips are what a guest waits for, so it is told to send no `FLUSH`, and for the root no
//! `OPEN` or `RELEASE` either.

#![forbid(unsafe_code)]

mod attributes;
mod creating;
mod descriptors;
mod dispatch;
mod error;
mod hidden;
mod lagging_time;
mod listing;
mod nodes;
mod opening;
mod options;
mod reading;
mod reading_folders;
mod server;
mod state;
mod tree;
mod wire;
mod writing;

pub use agent::protocol::Share;
pub use error::Error;
pub use options::{Deterministic, Folder, Options, Owner};
pub use server::FileServer;
