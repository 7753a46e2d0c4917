//! The file: old versions, growth, damage and limits.

use std::io::{self, Write};

use profile::{
    DebugRoots, Fault, Format, Host, MAX_DEPTH, ModuleSource, NewFrame, OpenError, Outcome,
    Recorder, Recording, Tally,
};
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::json;

use crate::builder::{Builder, header, read};
use crate::{every_view, example, export, framing, info, json_lines, seeded};

const VERSION_1: &[u8] = include_bytes!("../formats/v1.data");

#[test]
fn version_1_still_opens() {
    let recording = read(VERSION_1);
    let info = info(&recording);
    assert_eq!(
        (&info["format_version"], &info["finished"]),
        (&json!(1), &json!(true))
    );
    assert_eq!(
        json!([info["host"], info["clock"], info["host_ticks"]]),
        json!(["deterministic", "instructions", 0])
    );
    assert_eq!(
        export(&recording, Format::Folded),
        include_str!("../formats/v1.folded")
    );
    assert_eq!(
        export(&recording, Format::Timeline),
        include_str!("../formats/v1.timeline")
    );
    assert_eq!(
        info["samples_digest"],
        include_str!("../formats/v1.digest").trim()
    );
}

#[test]
fn a_newer_version_and_other_files_are_refused_by_name() {
    let refusal = |file: &[u8]| Recording::read(file).unwrap_err().to_string();
    let mut newer = VERSION_1.to_vec();
    newer[8] = 2;
    assert!(refusal(&newer).contains("format version 2"));
    assert!(refusal(b"PERFILE2 and so on").contains("not a vmprof recording"));
    assert!(refusal(b"").contains("empty"));
}

#[test]
fn unknown_records_and_trailing_fields_are_skipped_and_survive_filtering() {
    let chunks = framing::chunks(&example().finish());
    let unknown_kind = [99, 3, b'n', b'e', b'w'];
    let longer_pause_mark = [18, 6, 0, 0, 0, 3, 0xaa, 0xbb];
    let later = [&unknown_kind[..], &longer_pause_mark].concat();
    let file = framing::file(&[
        &chunks[0].0,
        &chunks[1].0,
        &later,
        &chunks[2].0,
        &chunks[3].0,
    ]);

    let recording = read(&file);
    assert!(recording.is_finished());
    assert_eq!(recording.sample_count(), 100);
    assert_eq!(
        json_lines(&recording, Format::Timeline)
            .iter()
            .filter(|line| line["kind"] == "pause")
            .count(),
        1
    );

    let mut copy = Vec::new();
    profile::filter(&file, &Default::default(), &mut copy).unwrap();
    assert!(
        framing::chunks(&copy)[1]
            .0
            .windows(later.len())
            .any(|window| window == later)
    );
}

/// The samples of `example` that are in chunks ending at or before `position`.
fn samples_before(file: &[u8], position: usize) -> Option<u64> {
    let whole_chunks = framing::chunks(file)
        .iter()
        .filter(|(_, end)| *end <= position)
        .count();
    [None, Some(0), Some(60), Some(100)][whole_chunks]
}

#[test]
fn a_file_cut_anywhere_opens_up_to_its_last_whole_chunk() {
    let file = example().finish();
    for length in 0..file.len() {
        let recording = Recording::read(&file[..length]).ok();
        assert_eq!(
            recording.as_ref().map(Recording::sample_count),
            samples_before(&file, length)
        );
        assert!(recording.is_none_or(|recording| !recording.is_finished()));
    }
    let cut = info(&read(&file[..framing::chunks(&file)[1].1 + 20]));
    assert_eq!(
        (&cut["samples"]["taken"], &cut["exit_status"]),
        (&json!(60), &json!(null))
    );
}

#[test]
fn a_change_to_any_byte_is_noticed() {
    let file = example().finish();
    for position in 0..file.len() {
        let mut altered = file.clone();
        altered[position] ^= 1 << (position % 8);
        let recording = Recording::read(&altered[..]).ok();
        assert_eq!(
            recording.as_ref().map(Recording::sample_count),
            samples_before(&file, position)
        );
        assert!(recording.is_none_or(|recording| recording.damage().is_some()));
    }
}

#[test]
fn a_missing_chunk_is_noticed() {
    let file = example().finish();
    let ends: Vec<_> = framing::chunks(&file)
        .into_iter()
        .map(|(_, end)| end)
        .collect();
    let damage = read(&[&file[..ends[1]], &file[ends[2]..]].concat())
        .damage()
        .unwrap();
    assert_eq!(
        (damage.position, damage.fault),
        (ends[1] as u64, Fault::Checksum)
    );
}

#[test]
fn a_compression_bomb_is_refused_but_a_repetitive_run_is_not() {
    let header_chunk = &framing::chunks(VERSION_1)[0].0;
    let bomb = framing::file(&[header_chunk, &vec![0; 8 << 20]]);
    assert_eq!(read(&bomb).damage().unwrap().fault, Fault::Size);
    assert!(matches!(
        Recording::read(&framing::file(&[&vec![0; 8 << 20]])[..]),
        Err(OpenError::Header(Fault::Size))
    ));

    let mut builder = Builder::new(&header(Host::Kvm));
    builder.add(200_000, &["spin"]);
    let file = builder.finish();
    assert!(read(&file).is_finished());
    assert_eq!(Tally::read(&file[..]).unwrap().written, 200_000);
}

#[test]
fn stacks_past_the_limit_are_cut_and_say_so() {
    let mut builder = Builder::new(&header(Host::Kvm));
    builder.add(1, &vec!["recurse"; MAX_DEPTH + 1]);
    let sample = &json_lines(&read(&builder.finish()), Format::Jsonl)[0];
    assert_eq!(sample["end"], "depth-limit");
    assert_eq!(sample["frames"].as_array().unwrap().len(), MAX_DEPTH);
}

#[test]
fn stacks_stay_right_after_the_writer_has_forgotten_them() {
    const ADDRESSES: u64 = 130_000;
    let mut builder = Builder::new(&header(Host::Kvm));
    let table = std::sync::Arc::new([(0, ADDRESSES, "everything")].into_iter().collect());
    let module = builder
        .recorder
        .add_module(b"[kernel]", ModuleSource::Symbols(table));
    let addresses = (0..ADDRESSES).chain(0..1000);
    for address in addresses.clone() {
        builder.add_frames(
            1,
            &[NewFrame {
                module,
                address,
                offset: address,
                kernel: true,
                is_return_address: false,
            }],
        );
    }
    let script = export(&read(&builder.finish()), Format::PerfScript);
    let frames = script
        .lines()
        .filter(|line| line.starts_with('\t'))
        .map(str::trim);
    assert!(
        frames.eq(addresses.map(|at| format!("{at:x} everything+{at:#x} ([kernel.kallsyms])")))
    );
}

#[test]
fn a_full_disk_is_reported_and_nothing_follows_the_torn_chunk() {
    struct Disk<'a>(&'a mut Vec<u8>, &'a std::cell::Cell<usize>);
    impl Write for Disk<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            match bytes.len().min(self.1.get()) {
                0 => Err(io::ErrorKind::StorageFull.into()),
                fits => {
                    self.1.set(self.1.get() - fits);
                    self.0.write(&bytes[..fits])
                }
            }
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (mut file, room) = (Vec::new(), std::cell::Cell::new(usize::MAX));
    let mut recorder = Recorder::create(
        Disk(&mut file, &room),
        &header(Host::Kvm),
        DebugRoots::default(),
    )
    .unwrap();
    let sample = example().next;
    recorder.sample(&sample);
    recorder.flush().unwrap();
    room.set(15);
    recorder.sample(&sample);
    assert_eq!(
        recorder.flush().unwrap_err().kind(),
        io::ErrorKind::StorageFull
    );
    room.set(usize::MAX);
    assert!(recorder.finish(Outcome::default()).is_err());
    let recording = read(&file);
    assert_eq!(
        (recording.sample_count(), recording.damage().unwrap().fault),
        (1, Fault::Cut)
    );
}

#[test]
fn the_digest_follows_the_samples_and_not_their_storage() {
    let digest = |file: &[u8]| info(&read(file))["samples_digest"].clone();
    let file = example().finish();
    let mut copy = Vec::new();
    profile::filter(&file, &Default::default(), &mut copy).unwrap();
    assert_ne!(file, copy);
    assert_eq!(digest(&file), digest(&copy));
    let with_last = |stack| {
        let mut builder = example();
        builder.add(1, stack);
        digest(&builder.finish())
    };
    assert_ne!(with_last(&["main", "leaf"]), with_last(&["start", "leaf"]));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn altered_records_behind_valid_checksums_break_no_view(
        edits in prop::collection::vec((any::<Index>(), prop_oneof![0..20u8, any::<u8>()]), 1..4),
    ) {
        let mut chunks = framing::chunks(VERSION_1).into_iter().map(|(records, _)| records);
        let (header, mut records) = (chunks.next().unwrap(), chunks.flatten().collect::<Vec<_>>());
        for (at, byte) in edits {
            *at.get_mut(&mut records) = byte;
        }
        every_view::of_recording(&framing::file(&[&header, &records]), &read(VERSION_1));
    }
}

#[test]
fn extreme_numbers_break_no_view() {
    for (time_ns, weight) in [(u64::MAX - 2_000_000, 0), (0, 1 << 62), (1 << 63, u64::MAX)] {
        let mut builder = example();
        let before = builder.next;
        (builder.next.time_ns, builder.next.weight, builder.next.mode) =
            (time_ns, weight, profile::Mode::Sleeping);
        builder.add(1, &["main", "leaf"]).next = before;
        every_view::of_recording(&builder.finish(), &read(&example().finish()));
    }
}
