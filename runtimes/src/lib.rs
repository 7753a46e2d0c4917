//! Reads the stacks of Python, Java, JavaScript and Ruby from outside their process.
//!
//! The work has two halves. [`Runtime::recognise`] looks once at an ELF file, and gives plain data that
//! can be sent elsewhere. [`Runtimes`] then takes part in each walk of a user stack, and finds the
//! [`ScriptFrame`]s that its native frames execute.
//!
//! Nothing in the process is trusted. Every walk is bounded, and what cannot be read is marked.

#![forbid(unsafe_code)]

mod elf;
mod fingerprint;
mod guide;
mod hotspot;
mod memory;
mod python;
mod reader;
mod ruby;
mod runtime;
mod site;
mod sites;
mod v8;
mod walk;

pub use guide::{Register, Runtimes};
pub use runtime::Runtime;
pub use site::{Language, Role, ScriptFrame, Site, SiteKey};
