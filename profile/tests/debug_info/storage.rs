//! The ways to store a built program's debug information, each as a script.

/// What the scripts may use. They run in the folder of the build. `$root` is the guest's root, and
/// `$symfs` a second folder to search.
pub const PRELUDE: &str = r#"
has() { readelf -SWt "$1" 2>/dev/null | grep -q -- "$2" || { echo "$1 has no $2" >&2; exit 1; }; }
put() { mkdir -p "$(dirname "$2")"; mv "$1" "$2"; }
by_id() { readelf -n "$1" 2>/dev/null | sed -n 's,.*Build ID: \(..\)\(.*\),.build-id/\1/\2.debug,p'; }
detach() { objcopy --only-keep-debug program program.debug; objcopy -S program; }
link() { objcopy --add-gnu-debuglink=program.debug program; }
share() { cp program twin; dwz -m common "$@" program twin; }
"#;

/// What is left to be found.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Everything,
    SymbolsOnly,
    DwarfOnly,
}

/// When names are looked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Time {
    WhileRecording,
    /// The program is gone, but the recording has its segments.
    Later,
    /// The recording has only its build id.
    LaterByBuildId,
}

#[derive(Clone, Copy)]
pub struct Storage {
    pub name: &'static str,
    pub script: &'static str,
    /// The program's, in the guest.
    pub path: &'static str,
    pub keeps_build_folder: bool,
    pub content: Content,
    pub time: Time,
}

const fn stored(name: &'static str, script: &'static str) -> Storage {
    Storage {
        name,
        script,
        path: "/bin/program",
        keeps_build_folder: false,
        content: Content::Everything,
        time: Time::WhileRecording,
    }
}

const fn in_chroot(name: &'static str, script: &'static str) -> Storage {
    Storage {
        path: "/srv/jail/bin/program",
        ..stored(name, script)
    }
}

pub const EMBEDDED: Storage = stored("embedded", "has program .debug_info");

pub const COMPRESSED: [Storage; 3] = [
    stored(
        "zlib",
        "objcopy --compress-debug-sections=zlib program; has program ZLIB",
    ),
    stored(
        "zlib-gnu",
        "objcopy --compress-debug-sections=zlib-gnu program; has program .zdebug_info",
    ),
    stored(
        "zstd",
        "objcopy --compress-debug-sections=zstd program; has program ZSTD",
    ),
];

pub const LINK_BESIDE: Storage = stored(
    "link, beside",
    "detach; link; put program.debug $root/bin/program.debug",
);
pub const BUILD_ID: Storage = stored(
    "build id",
    "detach; put program.debug $root/usr/lib/debug/$(by_id program)",
);
pub const DETACHED: [Storage; 8] = [
    LINK_BESIDE,
    stored(
        "link, in .debug",
        "detach; link; put program.debug $root/bin/.debug/program.debug",
    ),
    stored(
        "link, in /usr/lib/debug",
        "detach; link; put program.debug $root/usr/lib/debug/bin/program.debug",
    ),
    in_chroot(
        "link, in the chroot",
        "detach; link; put program.debug $root/srv/jail/usr/lib/debug/bin/program.debug",
    ),
    BUILD_ID,
    stored(
        "build id, second root",
        "detach; put program.debug $symfs/$(by_id program)",
    ),
    in_chroot(
        "build id, in the chroot",
        "detach; put program.debug $root/srv/jail/usr/lib/debug/$(by_id program)",
    ),
    in_chroot("build id, outside the chroot", BUILD_ID.script),
];

pub const DEBUG_FILE_ALONE: [Storage; 2] = [
    Storage {
        time: Time::Later,
        ..stored("debug file and segments", BUILD_ID.script)
    },
    Storage {
        time: Time::LaterByBuildId,
        ..stored("debug file alone", BUILD_ID.script)
    },
];

pub const MINI_DEBUG_INFO: Storage = Storage {
    content: Content::SymbolsOnly,
    ..stored(
        "MiniDebugInfo",
        "detach; objcopy --strip-debug program.debug mini; xz -0 mini
        objcopy --add-section .gnu_debugdata=mini.xz program",
    )
};

pub const NO_SYMBOLS: Storage = Storage {
    content: Content::DwarfOnly,
    ..stored(
        "no symbol table",
        "objcopy -S --keep-section='.debug_*' program
        nm program 2>&1 | grep -q 'no symbols'",
    )
};

pub const DWZ_RELATIVE: Storage = stored(
    "dwz, relative path",
    "share -M ../lib/common; has program .gnu_debugaltlink; put common $root/lib/common",
);
pub const DWZ_5: Storage = stored(
    "dwz -5",
    "share -5 -M ../lib/common; has program .debug_sup; put common $root/lib/common",
);
pub const DWZ: [Storage; 5] = [
    stored("dwz, one file", "dwz program"),
    DWZ_RELATIVE,
    DWZ_5,
    stored(
        "dwz, build id",
        "share -M /moved/away; has program .gnu_debugaltlink
        put common $root/usr/lib/debug/$(by_id common)",
    ),
    stored(
        "dwz, as Debian packs it",
        "share -M /usr/lib/debug/.dwz/common; has program .gnu_debugaltlink; detach
        for file in common program.debug; do objcopy --compress-debug-sections $file; done
        put common $root/usr/lib/debug/.dwz/common
        put program.debug $root/usr/lib/debug/$(by_id program)",
    ),
];

pub const AS_BUILT: Storage = Storage {
    keeps_build_folder: true,
    ..stored("where it was built", "has program .debug_addr")
};
pub const DWO_BESIDE: Storage = stored("dwo, beside", "mv *.dwo $root/bin");
pub const DWO: [Storage; 3] = [
    AS_BUILT,
    DWO_BESIDE,
    stored(
        "dwo, in the guest's root",
        "mkdir -p $root$PWD; mv *.dwo $root$PWD",
    ),
];

/// It reads only DWARF 4.
pub const GNU_DWP: Storage = stored("dwp", "dwp -o $root/bin/program.dwp *.dwo");
pub const LLVM_DWP: Storage = stored("llvm-dwp", "llvm-dwp-19 -o $root/bin/program.dwp *.dwo");
pub const DETACHED_DWP: Storage = stored(
    "dwp and debug file",
    "dwp -o $root/bin/program.dwp *.dwo
    detach; put program.debug $root/usr/lib/debug/$(by_id program)",
);
pub const OWN_DWP: Storage = stored("its own dwp", "mv program.dwp $root/bin");
