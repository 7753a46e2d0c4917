//! The name of a symbol from the guest, in any language's mangling.

#![cfg_attr(not(test), no_main)]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert!(demangle::demangle(input).len() <= 64 << 10);
});
