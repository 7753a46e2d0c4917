//! A kernel with damaged kallsyms, BTF, ORC or section headers.

#![no_main]

#[path = "../../guest-walker/tests/support/mod.rs"]
mod support;

libfuzzer_sys::fuzz_target!(|script: &[u8]| support::hostile::kernel_tables(script));
