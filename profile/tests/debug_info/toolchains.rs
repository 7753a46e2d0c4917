//! Compilers, and for each the flags and the storage that it is tried with.

use crate::storage::*;

pub struct Toolchain {
    pub name: &'static str,
    /// Builds `program`, given `$flags`.
    pub script: String,
    pub builds: Vec<(&'static str, Vec<Storage>)>,
}

/// What can be done to any program that has its DWARF inside it.
fn repackaged() -> Vec<Storage> {
    let single = [EMBEDDED, MINI_DEBUG_INFO, NO_SYMBOLS];
    [&single[..], &COMPRESSED, &DETACHED, &DEBUG_FILE_ALONE].concat()
}

fn with(list: &[Storage], more: &[Storage]) -> Vec<Storage> {
    [list, more].concat()
}

fn c_family(name: &'static str, main: &str) -> Toolchain {
    let few = with(&DEBUG_FILE_ALONE, &[EMBEDDED]);
    Toolchain {
        name,
        script: format!(
            "{name} -O2 -g $flags -c {main} words.c
            {name} -Wl,--build-id $flags -o program main.o words.o"
        ),
        builds: vec![
            ("-gdwarf-5", repackaged()),
            ("-gdwarf-4", with(&DWZ, &[EMBEDDED])),
            ("-gdwarf-4 -fdebug-types-section", vec![EMBEDDED]),
            ("-gdwarf-5 -fdebug-types-section", vec![EMBEDDED]),
            (
                "-gdwarf-4 -gsplit-dwarf",
                with(&DWO, &[GNU_DWP, DETACHED_DWP]),
            ),
            ("-gdwarf-5 -gsplit-dwarf", DWO.into()),
            (
                "-gdwarf-4 -gsplit-dwarf -fdebug-types-section",
                vec![AS_BUILT, GNU_DWP],
            ),
            (
                "-gdwarf-5 -gsplit-dwarf -fdebug-types-section",
                vec![AS_BUILT],
            ),
            ("-Wl,--build-id=none", vec![LINK_BESIDE]),
            ("-no-pie", few.clone()),
            ("-fuse-ld=lld", few.clone()),
            (
                "-m32",
                with(&few, &[MINI_DEBUG_INFO, BUILD_ID, COMPRESSED[0]]),
            ),
            ("-m32 -gsplit-dwarf", vec![AS_BUILT]),
        ],
    }
}

pub fn gcc(name: &'static str, main: &str) -> Toolchain {
    let mut gcc = c_family(name, main);
    gcc.builds.push(("-gdwarf-5", DWZ.into()));
    gcc
}

/// llvm-dwp never finishes on GCC's DWARF 5.
pub fn gcc_and_llvm_dwp(name: &'static str, main: &str) -> Toolchain {
    gcc(name, main).with_llvm_dwp(&["-gdwarf-4 -gsplit-dwarf"])
}

pub fn clang(name: &'static str, main: &str) -> Toolchain {
    let mut clang = c_family(name, main);
    clang.builds.extend([
        ("-gdwarf-4 -gsplit-dwarf=single", vec![AS_BUILT]),
        ("-gdwarf-5 -gsplit-dwarf=single", vec![AS_BUILT]),
        ("-gsplit-dwarf -fsplit-dwarf-inlining", vec![AS_BUILT]),
    ]);
    clang.with_llvm_dwp(&["-gdwarf-4 -gsplit-dwarf", "-gdwarf-5 -gsplit-dwarf"])
}

pub fn rustc() -> Toolchain {
    Toolchain {
        name: "rustc",
        script: "rustc --edition 2021 -O -g -Clink-arg=-Wl,--build-id $flags -o program words.rs"
            .into(),
        builds: vec![
            ("-Cdwarf-version=4", with(&repackaged(), &DWZ)),
            ("-Cdwarf-version=5", vec![EMBEDDED]),
            ("-Csymbol-mangling-version=v0", vec![EMBEDDED, NO_SYMBOLS]),
            ("-Csplit-debuginfo=packed", vec![OWN_DWP]),
            ("-Csplit-debuginfo=unpacked", DWO.into()),
            ("-Csplit-debuginfo=packed -Cdwarf-version=5", vec![OWN_DWP]),
            ("-Csplit-debuginfo=unpacked -Cdwarf-version=5", DWO.into()),
        ],
    }
}

impl Toolchain {
    /// Adds a package to each build whose flags start with one of `builds`.
    fn with_llvm_dwp(mut self, builds: &[&str]) -> Self {
        for (flags, storages) in &mut self.builds {
            if builds.iter().any(|it| flags.starts_with(it)) && !flags.contains("=single") {
                storages.push(LLVM_DWP);
            }
        }
        self
    }
}
