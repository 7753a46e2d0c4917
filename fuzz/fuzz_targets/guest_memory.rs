//! Walks over damaged copies of a real guest's memory. The guest is booted once, at the start.

#![no_main]

#[path = "../../guest-walker/tests/support/mod.rs"]
mod support;

use std::sync::{LazyLock, Mutex};

use support::moments::Moments;

static MOMENTS: LazyLock<Mutex<Moments>> = LazyLock::new(|| Mutex::new(Moments::of_new_guest()));

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&MOMENTS); }, |script: &[u8]| {
    MOMENTS.lock().unwrap().damage(script);
});
