//! Code with no name, and names that arrive after a recording was made.

use profile::{DebugRoots, Format, Grouping, Recording, Report, Selectors, Style, View};
use profile_harness::stripped::{RECORDING, with_debug_file};

use crate::builder::read;
use crate::{export, info, json, written};

fn report(recording: &Recording) -> Report<'_> {
    Report::new(recording, View::Flat(Grouping::Symbol), 0.0).unwrap()
}

fn text(recording: &Recording) -> String {
    written(|out| report(recording).write_text(out, Style::default()))
}

#[test]
fn code_with_no_name_shows_its_caller_and_what_would_name_it() {
    let recording = read(RECORDING);
    let text = text(&recording);
    assert!(text.contains(" (under outer)"), "{text}");
    let advice = text.split_once("of the profile is in code with no name:");
    assert!(advice.unwrap().1.contains("/app: put an unstripped copy"));
    let json = json(|out| report(&recording).write_json(out)).to_string();
    assert!(json.contains("app+0x") && !json.contains("under"), "{json}");
}

#[test]
fn a_released_recording_takes_names_from_a_debug_file_alone() {
    let mut file = Vec::new();
    let gains = profile::symbolize(RECORDING, |_| Some(with_debug_file()), &mut file).unwrap();
    assert_eq!(gains.len(), 1);
    let (before, after) = (read(RECORDING), read(&file));
    let folded = export(&after, Format::Folded);
    assert!(folded.contains(";main;outer;hot;step "), "{folded}");
    assert!(!folded.contains("app+0x"), "{folded}");
    assert!(!text(&after).contains("no name"));
    assert_eq!(info(&after)["samples"], info(&before)["samples"]);
    assert_eq!(info(&after)["finished"], true);

    let at_once = Recording::read_and_name(RECORDING, |_| Some(with_debug_file())).unwrap();
    assert_eq!(export(&at_once, Format::Folded), folded);
    let mut copy = Vec::new();
    profile::filter(&file, &Selectors::default(), &mut copy).unwrap();
    assert_eq!(export(&read(&copy), Format::Folded), folded);
    let again = profile::symbolize(&file[..], |_| Some(with_debug_file()), std::io::sink());
    assert!(again.unwrap().is_empty());
}

#[test]
fn with_nothing_found_a_recording_stays_as_it_was() {
    let mut file = Vec::new();
    let gains = profile::symbolize(RECORDING, |_| Some(DebugRoots::default()), &mut file);
    assert!(gains.unwrap().is_empty());
    assert_eq!(info(&read(&file)), info(&read(RECORDING)));
}
