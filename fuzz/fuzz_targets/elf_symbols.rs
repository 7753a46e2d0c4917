//! Symbols, unwind extents and DWARF in a program from the guest.

#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|input: &[u8]| profile_harness::every_view::of_elf(input));
