//! The network, under a guest that damages its frames and misuses its connections.

#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|script: &[u8]| network_harness::abuse_network(script));
