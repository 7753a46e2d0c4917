//! C++ names in the Itanium ABI's mangling, which GCC and Clang use.

mod codes;
mod expressions;
mod names;
mod parser;
mod print;
mod symbols;
mod templates;
mod tree;
mod types;

use parser::Dialect;

pub(crate) fn demangle(name: &str) -> Option<String> {
    let encoding = name.strip_prefix("_Z")?;
    [Dialect::Clang, Dialect::Gcc]
        .into_iter()
        .find_map(|dialect| print::print(&symbols::parse(encoding, dialect)?))
}
