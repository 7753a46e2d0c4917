//! OCaml's names: `caml`, a path of modules, then a value with the compiler's serial number.

use crate::cursor::Cursor;

pub(crate) fn demangle(name: &str) -> Option<String> {
    let path = name.strip_prefix("caml")?;
    let allowed = |letter: u8| letter.is_ascii_alphanumeric() || b"_.$".contains(&letter);
    // A module begins with a capital, which sets it apart from the runtime's `caml_alloc`.
    if !is_capitalized(path) || !path.bytes().all(allowed) {
        return None;
    }
    let (modules, value) = split(path)?;
    let value = match value.rsplit_once('_') {
        // The number is all that tells anonymous functions apart.
        Some(("fun" | "", _)) => value,
        Some((plain, serial)) if is_number(serial) => plain,
        _ => value,
    };
    Some(format!(
        "{}.{}",
        modules.replace("__", "."),
        unescape(value)?
    ))
}

/// Parts the modules from the value. OCaml 4 puts `__` between them, and OCaml 5 `.` or `$`.
fn split(path: &str) -> Option<(&str, &str)> {
    // `__` also joins a library to its modules, and may be in the name of a value. So the modules
    // end with the last component that has a capital and is not the value.
    let head = &path[..path.find(['.', '$']).or_else(|| path.rfind("__"))?];
    let last = head
        .rmatch_indices("__")
        .map(|(at, separator)| at + separator.len())
        .find(|&start| is_capitalized(&head[start..]))
        .unwrap_or(0);
    let (modules, rest) =
        path.split_at(head[last..].find("__").map_or(head.len(), |len| last + len));
    let value = ["__.", "__", ".", "$"]
        .into_iter()
        .find_map(|separator| rest.strip_prefix(separator))?;
    Some((modules, value))
}

fn is_capitalized(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_uppercase())
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|letter| letter.is_ascii_digit())
}

/// A byte is escaped as `$2b`, or as `$$2b` where `$` is the separator.
fn unescape(value: &str) -> Option<String> {
    let mut input = Cursor::new(value);
    let mut bytes = Vec::new();
    while let Some(letter) = input.letter() {
        bytes.push(if letter == b'$' {
            input.eat("$");
            u8::from_str_radix(input.take(2)?, 16).ok()?
        } else {
            letter
        });
    }
    String::from_utf8(bytes)
        .ok()
        .filter(|plain| !plain.is_empty() && !plain.contains(char::is_control))
}
