//! FUSE requests from a guest that keeps to no rules, over folders made for the purpose.

#![no_main]

// The file server is a module of the `vmprof` binary, of which this uses a part.
#[allow(dead_code, unused_imports)]
#[path = "../../src/files/mod.rs"]
mod files;

libfuzzer_sys::fuzz_target!(|script: &[u8]| files::simulation::play(script));
