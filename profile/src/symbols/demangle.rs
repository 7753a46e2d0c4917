//! Turns linker names into the names that people wrote.

use std::fmt;

use crate::format::MAX_TEXT;

/// Demangles Rust and C++, and drops symbol versions, Rust hashes and C++ parameter lists.
pub(super) fn demangle(raw: &[u8]) -> String {
    let raw = String::from_utf8_lossy(raw);
    let name = without_version(&raw);
    let mut out = Bounded(String::new());
    let demangled = match rustc_demangle::try_demangle(name) {
        Ok(rust) => fmt::write(&mut out, format_args!("{rust:#}")).is_ok(),
        Err(_) => name.starts_with("_Z") && demangle_cpp(name, &mut out).is_some(),
    };
    if demangled { out.0 } else { name.to_owned() }
}

fn demangle_cpp(name: &str, out: &mut Bounded) -> Option<()> {
    let options = cpp_demangle::DemangleOptions::new()
        .no_params()
        .no_return_type();
    cpp_demangle::Symbol::new(name)
        .ok()?
        .structured_demangle(out, &options)
        .ok()
}

/// `memcpy@@GLIBC_2.14` is `memcpy`. Go has `@` inside paths, and those names are left whole.
fn without_version(name: &str) -> &str {
    match name.split_once('@') {
        Some((plain, _)) if !plain.is_empty() && !name.contains('/') => plain,
        _ => name,
    }
}

/// A short mangled name can expand exponentially; this stops it.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_TEXT {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (raw, plain) in [
            ("main", "main"),
            ("i", "i"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_ZN3foo3barEi", "foo::bar"),
            (
                "_ZNSt6vectorIiSaIiEE9push_backERKi@GLIBCXX_3.4",
                "std::vector<int, std::allocator<int> >::push_back",
            ),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            (
                "_ZN4core3fmt5write17h0123456789abcdefE.llvm.1234",
                "core::fmt::write",
            ),
            ("_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"),
            ("example.org/pkg@v1.run", "example.org/pkg@v1.run"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(demangle(raw.as_bytes()), plain);
        }
    }
}
