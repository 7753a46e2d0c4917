//! CPython.

use runtimes_harness::installed;
use runtimes_harness::known::python::known;

use crate::captures;

const VERSIONS: [&str; 7] = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"];

#[test]
fn the_systems_python_has_its_known_profile() {
    known().check_on_host("python-debian", &installed::system(), &[]);
}

#[test]
#[ignore = "it installs each version: `make test-full` runs this"]
fn each_version_has_its_known_profile() {
    for version in VERSIONS {
        let bin = installed::conda_forge(&format!("python={version}"));
        known().check_on_host(&format!("python-{version}"), &bin, &[]);
    }
}

#[test]
fn each_capture_gives_its_stack() {
    captures::give_known_stacks_without_allocating(&known(), "python", VERSIONS.len() + 1);
}

#[test]
fn damage_does_no_harm() {
    captures::survive_damage("python");
}
