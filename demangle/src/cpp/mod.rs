//! C++ names in the Itanium ABI's mangling, which GCC and Clang use.

mod codes;
mod parse;
mod print;
mod tree;

use parse::Dialect;

pub(crate) fn demangle(name: &str) -> Option<String> {
    let encoding = name.strip_prefix("_Z")?;
    [Dialect::Clang, Dialect::Gcc]
        .into_iter()
        .find_map(|dialect| print::print(&parse::parse(encoding, dialect)?))
}
