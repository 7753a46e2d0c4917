//! Walks over damaged copies of a real guest's memory. The guest is booted once, at the start.

#![cfg_attr(not(test), no_main)]

use std::sync::{LazyLock, Mutex};

use walker_harness::moments::Moments;

static MOMENTS: LazyLock<Mutex<Moments>> = LazyLock::new(|| Mutex::new(Moments::of_new_guest()));

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&MOMENTS); }, |script: &[u8]| {
    MOMENTS.lock().unwrap().damage(script);
});
