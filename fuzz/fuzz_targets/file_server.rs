//! FUSE requests from a guest that keeps to no rules, over folders made for the purpose.

#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|script: &[u8]| file_server_harness::play(script));
