//! What comes before a library in an archive.

#![cfg_attr(not(test), no_main)]

// Its crate is a program, which cannot be a dependency.
#[path = "../../src/collect/code/zip_header.rs"]
mod zip_header;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert!(zip_header::name_after(input).is_none_or(|name| name.len() + 30 <= input.len()));
});
