//! virtio-fs, the disks and the agent's port, under a driver that damages its rings and registers.

#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|script: &[u8]| vmm_harness::abuse_devices(script));
