//! Every virtio device, under a driver that damages its rings and registers.

#![no_main]

#[path = "../../vmm/tests/driver/mod.rs"]
pub mod driver;

libfuzzer_sys::fuzz_target!(|script: &[u8]| driver::abuse_devices(script));
