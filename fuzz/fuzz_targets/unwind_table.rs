//! A program with damaged unwind information, and a damaged stored table.

#![no_main]

#[path = "../../guest-walker/tests/support/mod.rs"]
mod support;

libfuzzer_sys::fuzz_target!(|script: &[u8]| support::hostile::unwind_table(script));
