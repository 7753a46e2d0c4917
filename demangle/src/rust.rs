//! Rust's names, in both of its manglings.

use std::fmt::Write;

use crate::limits::Output;

pub(crate) fn demangle(name: &str) -> Option<String> {
    // Without a hash the name is C++, whose anonymous namespaces Rust's rules would leave mangled.
    if name.starts_with("_ZN") && !name.contains("17h") {
        return None;
    }
    let parsed = rustc_demangle::try_demangle(name).ok()?;
    let mut out = Output::default();
    write!(out, "{parsed:#}").ok()?;
    Some(out.into_string())
}
