//! Recordings: as a whole file, and as records behind valid checksums, through every view.

#![cfg_attr(not(test), no_main)]

use std::sync::LazyLock;

use profile::Recording;
use profile_harness::{every_view, framing, stripped};

const SEED: &[u8] = include_bytes!("../../profile/tests/formats/v1.data");

static BASELINE: LazyLock<Recording> = LazyLock::new(|| Recording::read(SEED).unwrap());
static CHUNKS: LazyLock<Vec<(Vec<u8>, usize)>> = LazyLock::new(|| framing::chunks(SEED));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let whole = [&SEED[..12], input].concat();
    drop(Recording::read_and_name(&whole[..], |_| {
        Some(stripped::with_debug_file())
    }));
    // Coming after real records, the input's have ids to refer to.
    let chunks: Vec<&[u8]> = CHUNKS
        .iter()
        .map(|(records, _)| &records[..])
        .chain([input])
        .collect();
    let file = framing::file(&chunks);
    // The views are slow, and what lies before any damage is also the whole of a shorter input.
    if Recording::read(&file[..]).is_ok_and(|recording| recording.damage().is_none()) {
        every_view::of_recording(&file, &BASELINE);
    }
});
