//! The code in `web/`, which the page and the flame graph carry inside them.

/// The text of some files in `web/`, one after another.
macro_rules! web_files {
    ($($path:literal),+ $(,)?) => {
        concat!($(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/web/", $path))),+)
    };
}
pub(crate) use web_files;

/// One script from `modules`, each of which follows those that it imports. Their names must differ,
/// and an import must fit on a line.
pub(crate) fn bundle(modules: &str) -> String {
    let lines = (modules.split_inclusive('\n'))
        .filter(|line| !line.starts_with("import "))
        .map(|line| line.strip_prefix("export ").unwrap_or(line));
    std::iter::once("'use strict';\n").chain(lines).collect()
}
