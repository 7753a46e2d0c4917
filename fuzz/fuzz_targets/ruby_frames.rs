//! Walks captured from each version of Ruby, with damage.

#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|script: &[u8]| runtimes_harness::hostile::fuzz("ruby", script));
