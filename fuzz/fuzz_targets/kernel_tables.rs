//! A kernel with damaged kallsyms, BTF, ORC or section headers.

#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|script: &[u8]| walker_harness::hostile::kernel_tables(script));
