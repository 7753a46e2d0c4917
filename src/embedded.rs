//! What `build.rs` builds.

pub static AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/vmprof-agent"));
pub static ENGINE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/vmprof-engine"));
pub static PLUGIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libsimulator_plugin.so"));
