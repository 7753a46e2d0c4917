//! What the build says on a distribution that does not install a static glibc.

use std::process::Command;

use crate::home::Home;

#[test]
fn the_package_for_a_static_glibc_is_named_only_where_it_is_missing() {
    let home = Home::new();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/build.rs");
    home.sh(&format!(
        "rustc --edition 2024 '{script}' -o build
        mkdir fedora; printf '#!/bin/sh\\necho libc.a' >fedora/cc; chmod +x fedora/cc"
    ));
    for (path, is_named) in [(home.path("fedora"), true), ("/usr/bin".into(), false)] {
        let mut build = Command::new(home.path("build"));
        build.envs([
            ("TARGET", "x86_64-unknown-linux-gnu"),
            ("PROFILE", "release"),
        ]);
        build.envs([("CARGO", "/bin/false"), ("OUT_DIR", "out")]);
        let said = String::from_utf8(build.env("PATH", path).output().unwrap().stdout).unwrap();
        assert!(said.contains("cargo::error="), "{said}");
        assert_eq!(said.contains("glibc-static on Fedora"), is_named, "{said}");
    }
}
