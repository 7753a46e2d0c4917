//! A perf map.

#![cfg_attr(not(test), no_main)]

use agent::protocol::{MAX_JIT_NAME, parse_perf_map};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for symbol in parse_perf_map(input) {
        assert!((1..=MAX_JIT_NAME).contains(&symbol.name.len()));
    }
});
