//! Turns linker names into the names that people wrote.

mod cpp;
mod cursor;
mod d;
mod limits;
mod ocaml;
mod rust;
mod swift;

use limits::{MAX_INPUT, MAX_TEXT};

/// Demangles a Rust, C++, D, OCaml or Swift name.
///
/// The result has no symbol version, Rust hash, return type or parameter list. A name
/// that cannot be demangled stays whole, but for its version. No result is longer than 64 KiB, and
/// any input takes bounded time, memory and stack.
///
/// ```
/// assert_eq!(demangle::demangle(b"_ZN3foo3barEi.cold"), "foo::bar");
/// ```
pub fn demangle(raw: &[u8]) -> String {
    let raw = String::from_utf8_lossy(&raw[..raw.len().min(MAX_INPUT)]);
    let name = without_version(&raw);
    // Rust comes first, because its older names are valid C++ names too.
    rust::demangle(name)
        .or_else(|| cpp::demangle(name))
        .or_else(|| d::demangle(name))
        .or_else(|| ocaml::demangle(name))
        .or_else(|| swift::demangle(name))
        .filter(|plain| (1..=MAX_TEXT).contains(&plain.len()))
        .unwrap_or_else(|| cut(name).to_owned())
}

/// `memcpy@@GLIBC_2.14` is `memcpy`. Go has `@` inside paths, and those names are left whole.
fn without_version(name: &str) -> &str {
    match name.split_once('@') {
        Some((plain, _)) if !plain.is_empty() && !name.contains('/') => plain,
        _ => name,
    }
}

fn cut(name: &str) -> &str {
    (0..=MAX_TEXT)
        .rev()
        .find_map(|end| name.get(..end.min(name.len())))
        .unwrap_or_default()
}
