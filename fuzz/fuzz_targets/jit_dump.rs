//! A jitdump, in pieces of any size, with its unwind information.

#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|input: &[u8]| walker_harness::jit_dumps::read_in_pieces(input));
