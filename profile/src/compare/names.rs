//! Names under which a function is the same in two builds.

use std::collections::BTreeSet;

use crate::read::{Kind, Recording, SharedNames, Symbol, SymbolName, file_name};

/// What compilers append to copies and pieces of a function.
const SUFFIXES: [&str; 11] = [
    "constprop",
    "isra",
    "part",
    "cold",
    "lto_priv",
    "llvm",
    "localalias",
    "clone",
    "specialized",
    "__uniq",
    "cfi",
];

/// `name` without what changes from one build to the next.
pub(crate) fn stable_name(mut name: &str) -> &str {
    let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
    if let Some((plain, _)) = name.split_once(" [clone ") {
        name = plain;
    }
    loop {
        let unnumbered = match name.rsplit_once('.') {
            Some((head, number))
                if !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit()) =>
            {
                head
            }
            _ => name,
        };
        match unnumbered.rsplit_once('.') {
            Some((head, suffix)) if !head.is_empty() && SUFFIXES.contains(&suffix) => name = head,
            // A bare number tells apart static functions that were linked together.
            None if !unnumbered.is_empty() => break name = unnumbered,
            _ => break,
        }
    }
    match name.rsplit_once("::h") {
        Some((path, hash)) if hash.len() == 16 && is_hex(hash) => path,
        _ => name,
    }
}

/// The JVM numbers a lambda's class anew in each run.
fn without_lambda_number(name: &str) -> String {
    let parts = (name.split_once("$$Lambda"))
        .and_then(|(class, rest)| Some((class, rest.rsplit_once('.')?.1)));
    parts.map_or_else(
        || name.to_owned(),
        |(class, method)| format!("{class}$$Lambda.{method}"),
    )
}

/// Names symbols alike in two recordings. Modules are ignored, since a rebuilt program often
/// has another path.
pub(crate) struct Matcher {
    /// Paths of the modules that are the same build in both, where offsets can be compared.
    unchanged_modules: BTreeSet<String>,
    shared_names: SharedNames,
    /// A recording made without scripts' frames has no names for a runtime's stubs.
    names_stubs: bool,
}

impl Matcher {
    pub fn new(old: &Recording, new: &Recording) -> Self {
        fn builds(recording: &Recording) -> BTreeSet<(&str, &[u8])> {
            recording
                .modules
                .iter()
                .map(|module| (recording.text(module.name), &module.build_id[..]))
                .collect()
        }
        let shared_names = SharedNames::default().and(old).and(new);
        let names_stubs = old.has_scripts() == new.has_scripts();
        let (old, new) = (builds(old), builds(new));
        let changed: BTreeSet<_> = old
            .symmetric_difference(&new)
            .map(|&(path, _)| path)
            .collect();
        let same = old
            .iter()
            .filter(|(path, build_id)| !build_id.is_empty() && !changed.contains(path));
        Self {
            unchanged_modules: same.map(|&(path, _)| path.to_owned()).collect(),
            shared_names,
            names_stubs,
        }
    }

    pub fn name(&self, recording: &Recording, symbol: &Symbol) -> String {
        let module = recording.text(symbol.module);
        match symbol.name {
            _ if symbol.language().is_some() => {
                without_lambda_number(&self.shared_names.label(recording, symbol))
            }
            SymbolName::Known(name) if self.names_stubs || symbol.kind != Kind::Stub => {
                stable_name(recording.text(name)).to_owned()
            }
            SymbolName::At(_) if self.unchanged_modules.contains(module) => {
                recording.label(symbol).into_owned()
            }
            _ => format!("(unnamed code in {})", file_name(module)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_compiler_added_is_dropped() {
        for (name, stable) in [
            ("parse.constprop.0.isra.12", "parse"),
            ("parse.part.0.cold", "parse"),
            ("parse.llvm.8231457", "parse"),
            ("helper.42", "helper"),
            ("ns::f [clone .cold]", "ns::f"),
            ("app::run::h0123456789abcdef", "app::run"),
            ("app::run::h0123456789abcdef.llvm.7", "app::run"),
            ("app::hash", "app::hash"),
            ("main.main.func1.2", "main.main.func1.2"),
            ("sha256", "sha256"),
            (".cold", ".cold"),
        ] {
            assert_eq!(stable_name(name), stable);
        }
    }
}
