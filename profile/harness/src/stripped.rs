//! A released version's recording of a stripped program, and that program's debug file.
//!
//! The program is `tests/workloads/names/hot.c`, with `outer` exported.

use std::sync::Arc;

use profile::{BuildPart, DebugRoots, DebugStore, Image};

pub const RECORDING: &[u8] = include_bytes!("../../tests/formats/v1-stripped.data");
const DEBUG_FILE: &[u8] = include_bytes!("../../tests/formats/v1-stripped.debug");

/// Gives its one file for any build, as a wrong server would.
struct Store;

impl DebugStore for Store {
    fn of_build(&self, _: &[u8], part: BuildPart) -> Option<Image> {
        matches!(part, BuildPart::Debug).then(|| Image::Bytes(DEBUG_FILE.into()))
    }
}

pub fn with_debug_file() -> DebugRoots {
    DebugRoots::default().with_store(Arc::new(Store))
}
