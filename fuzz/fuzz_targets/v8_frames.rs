//! Walks captured from each version of V8, with damage.

#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|script: &[u8]| runtimes_harness::hostile::fuzz("node", script));
