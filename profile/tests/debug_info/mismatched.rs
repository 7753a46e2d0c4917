//! A file in the right place, but from another build, is not used.

use crate::answers::{Answer, ours, places};
use crate::machine::Machine;
use crate::storage::*;
use crate::toolchains::gcc;

/// Puts another build's `file` in place of the program's own. Its code is the same, so it would give
/// answers if it were read. They must be those that there are with no such file.
#[track_caller]
fn assert_is_refused(flags: &str, storage: &Storage, file: &str) {
    let (machine, toolchain) = (Machine::new(), gcc("gcc", "main.c"));
    let installed_file = || {
        machine.install(storage);
        let found = crate::sh(&machine.path("root"), &format!("find $PWD -name '{file}'"));
        found.trim().to_owned()
    };
    machine.build(&toolchain, &format!("{flags} -Drotate=rotata -Dfill=fall"));
    let another = std::fs::read(installed_file()).unwrap();
    machine.build(&toolchain, flags);
    let places = places(&machine.path("build/program"));
    let answers_after = |change: &dyn Fn(&str)| -> Vec<Answer> {
        change(&installed_file());
        ours(&machine, storage, &places)
    };

    let with_own = answers_after(&|_| ());
    let with_none = answers_after(&|path| std::fs::remove_file(path).unwrap());
    let with_another = answers_after(&|path| std::fs::write(path, &another).unwrap());
    assert!(with_own != with_none, "{}: not needed", storage.name);
    assert!(with_another == with_none, "{}: used", storage.name);
}

#[test]
fn a_debug_file_with_another_build_id_is_not_used() {
    for storage in [LINK_BESIDE, BUILD_ID].iter().chain(&DEBUG_FILE_ALONE) {
        assert_is_refused("", storage, "*.debug");
    }
}

#[test]
fn a_debug_file_with_another_checksum_is_not_used() {
    assert_is_refused("-Wl,--build-id=none", &LINK_BESIDE, "*.debug");
}

#[test]
fn a_dwz_file_of_another_build_is_not_used() {
    assert_is_refused("", &DWZ_RELATIVE, "common");
    assert_is_refused("", &DWZ_5, "common");
}

#[test]
fn split_units_of_another_build_are_not_used() {
    assert_is_refused("-gsplit-dwarf", &DWO_BESIDE, "main.dwo");
    assert_is_refused("-gsplit-dwarf -gdwarf-4", &DWO_BESIDE, "main.dwo");
    assert_is_refused("-gsplit-dwarf -gdwarf-4", &GNU_DWP, "program.dwp");
}
