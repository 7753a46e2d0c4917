//! The shape of the workspace: which crates and modules may know of which.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use imports::{Crate, Words};
use serde_json::Value;

fn cargo(arguments: &str) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo
        .args(arguments.split(' '))
        .args(["--locked", "--offline"])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The modules that lie on a circle, or between two.
///
/// An import counts between the two siblings that its ends lie in, and a folder's own `mod.rs` is a
/// sibling of its children. So two folders may not use each other, even through different files.
fn circling(imports: &BTreeSet<(Words, Words)>) -> BTreeSet<String> {
    let between_siblings = |(from, to): &(Words, Words)| {
        let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
        let sibling = |module: &Words| match module.get(..=shared) {
            Some(words) => words.join("/"),
            None => [module, &["mod.rs".into()][..]].concat().join("/"),
        };
        (sibling(from), sibling(to))
    };
    let mut edges: BTreeSet<_> = imports.iter().map(between_siblings).collect();
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        if users == used {
            return users;
        }
        edges.retain(|(from, to)| used.contains(from) && users.contains(to));
    }
}

#[test]
fn no_module_imports_one_that_imports_it() {
    let metadata: Value =
        serde_json::from_str(&cargo("metadata --no-deps --format-version 1")).unwrap();
    let list = |value: &Value| value.as_array().unwrap().clone();
    let targets = list(&metadata["packages"])
        .into_iter()
        .flat_map(|it| list(&it["targets"]));
    let mut checked = 0;
    for target in targets.filter(|it| it["kind"][0] == "lib" || it["kind"][0] == "bin") {
        let root = target["src_path"].as_str().unwrap();
        let imports = Crate::read(root.as_ref()).imports();
        assert_eq!(circling(&imports), BTreeSet::new(), "in {root}");
        checked += imports.len();
    }
    assert!(checked > 500, "only {checked} imports were found");
}

#[test]
fn a_circle_is_found_through_re_exports_paths_and_parents() {
    let found = |source: &str| {
        let root = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&root, source).unwrap();
        Vec::from_iter(circling(&Crate::read(root.path()).imports())).join(" ")
    };
    let a = "pub use b::B; mod a { use crate::B; pub struct A; }";
    assert_eq!(found(&format!("{a} mod b {{ pub struct B; }}")), "");
    assert_eq!(
        found(&format!("{a} mod b {{ pub struct B(super::a::A); }}")),
        "a b"
    );
    let parent = "mod a { use b::B; struct A(B); mod b { use super::A; pub struct B; } }";
    assert_eq!(found(parent), "a/b a/mod.rs");
}

#[test]
fn the_front_ends_imports_go_one_way() {
    let layers = BTreeMap::from([
        ("cli", 3),
        ("session", 2),
        ("backend", 1),
        ("collect", 1),
        ("guest", 1),
    ]);
    let layer = |module: &Words| {
        module
            .first()
            .map_or(4, |top| layers.get(&**top).copied().unwrap_or(0))
    };
    for (from, to) in Crate::read(Path::new("src/main.rs")).imports() {
        let is_allowed = from.first() == to.first() || layer(&from) > layer(&to) || layer(&to) == 0;
        assert!(is_allowed, "{from:?} imports {to:?}");
    }
}

#[test]
fn three_crates_stand_without_kvm() {
    let uses_kvm = |package: &str| {
        cargo(&format!("tree --prefix none --format {{lib}} -p {package}")).contains("kvm")
    };
    assert_eq!(
        ["sampler", "protocol", "file-server", "engine"].map(uses_kvm),
        [false, false, false, true]
    );
}
