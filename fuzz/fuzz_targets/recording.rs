//! Recordings: as a whole file, and as records behind valid checksums, through every view.

#![no_main]

#[allow(dead_code)]
#[path = "../../profile/tests/support/every_view.rs"]
mod every_view;
#[path = "../../profile/tests/support/framing.rs"]
mod framing;

use std::sync::LazyLock;

use profile::Recording;

const SEED: &[u8] = include_bytes!("../../profile/tests/formats/v1.data");

static BASELINE: LazyLock<Recording> = LazyLock::new(|| Recording::read(SEED).unwrap());
static CHUNKS: LazyLock<Vec<(Vec<u8>, usize)>> = LazyLock::new(|| framing::chunks(SEED));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    every_view::of_recording(&[&SEED[..12], input].concat(), &BASELINE);
    // Coming after real records, the input's have ids to refer to.
    let chunks: Vec<&[u8]> = CHUNKS.iter().map(|(records, _)| &records[..]).chain([input]).collect();
    every_view::of_recording(&framing::file(&chunks), &BASELINE);
});
