//! Symbols, unwind extents and DWARF in a program from the guest. Seed it with small programs.

#![no_main]

#[allow(dead_code)]
#[path = "../../profile/tests/support/every_view.rs"]
mod every_view;

libfuzzer_sys::fuzz_target!(|input: &[u8]| every_view::of_elf(input));
