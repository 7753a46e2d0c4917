//! A program with damaged unwind information, and a damaged stored table.

#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|script: &[u8]| walker_harness::hostile::unwind_table(script));
