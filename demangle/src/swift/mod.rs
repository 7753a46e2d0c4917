//! Swift's names, in the mangling that has been stable since Swift 5.

mod codes;
mod identifier;
mod parse;
mod stack;

pub(crate) fn demangle(name: &str) -> Option<String> {
    // `$S` is Swift 4.2's, and `$e` is Embedded Swift's.
    let operators = ["$s", "$S", "$e"]
        .into_iter()
        .find_map(|prefix| name.strip_prefix(prefix))?;
    // A suffix marks a clone, or a part of a coroutine such as `.resume.0`.
    parse::parse(operators.split('.').next()?)
}
