//! Swift's names, in the mangling that has been stable since Swift 5.

mod codes;
mod declarations;
mod generated;
mod generics;
mod identifier;
mod operators;
mod parser;
mod stack;
mod types;

pub(crate) fn demangle(name: &str) -> Option<String> {
    // `$S` is Swift 4.2's, and `$e` is Embedded Swift's.
    let body = ["$s", "$S", "$e"]
        .into_iter()
        .find_map(|prefix| name.strip_prefix(prefix))?;
    // A suffix marks a clone, or a part of a coroutine such as `.resume.0`.
    operators::apply(body.split('.').next()?)
}
