//! virtio-net, under a driver that damages its rings and registers, with each choice of features.

#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|script: &[u8]| vmm_harness::abuse_net(script));
