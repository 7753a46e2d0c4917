//! What comes before a library in an archive.

#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert!(images::name_in_zip_header(input).is_none_or(|name| name.len() + 30 <= input.len()));
});
