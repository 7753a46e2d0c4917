//! The warning about a run that missed many of its ticks.

use profile::{Clock, CompareOptions, Comparison, Host, Report, Style, Tally, View};
use serde_json::json;

use crate::builder::{Builder, header, read};
use crate::shown::every_view;
use crate::{info, json, written};

const EFFECT: &str = "of its ticks, so shares may be skewed and totals are too low; lower -F";

/// With the builder's three idle samples, 900 are taken.
fn missing(ticks: u64, host: Host, clock: Clock) -> Vec<u8> {
    let mut builder = Builder::with_clock(&header(host), clock);
    builder.add(897, &["main", "leaf"]);
    (builder.missed_ticks, builder.host_ticks) = (ticks, 5000);
    builder.finish()
}

#[test]
fn every_view_warns_of_more_than_a_tenth_and_not_of_a_tenth() {
    for clock in [Clock::Wall, Clock::Instructions] {
        for (view, text) in every_view(&missing(100, Host::Emulated, clock)) {
            assert!(!text.contains("of its ticks"), "{view}: {text}");
        }
        for (view, text) in every_view(&missing(101, Host::Emulated, clock)) {
            assert!(
                text.contains(&format!("run missed 10.1% {EFFECT}")),
                "{view}: {text}"
            );
        }
    }
}

#[test]
fn the_advice_suits_the_host_and_its_clock() {
    for (host, clock, more) in [
        (Host::Kvm, Clock::Wall, ""),
        (Host::Emulated, Clock::Wall, ", or use --clock instructions"),
        (Host::Emulated, Clock::Instructions, ""),
        (Host::Deterministic, Clock::Instructions, ""),
    ] {
        let warning = |file: &[u8]| {
            Tally::read(file)
                .unwrap()
                .accounting
                .missed_ticks_warning("the run", host, clock)
        };
        assert_eq!(warning(&missing(100, host, clock)), None);
        let file = missing(300, host, clock);
        let expected = format!("the run missed 25.0% {EFFECT}{more}");
        assert_eq!(warning(&file).unwrap(), expected);

        let recording = read(&file);
        let report = Report::new(&recording, View::Tree, 0.0).unwrap();
        assert_eq!(info(&recording)["warnings"], json!([expected]));
        assert_eq!(
            json(|out| report.write_json(out))["warnings"],
            json!([expected])
        );
    }
}

#[test]
fn a_comparison_says_which_run_it_was() {
    let [sound, gappy] = [0, 300].map(|ticks| read(&missing(ticks, Host::Kvm, Clock::Wall)));
    for (old, new, which) in [(&gappy, &sound, "old"), (&sound, &gappy, "new")] {
        let comparison = Comparison::new(old, new, &CompareOptions::default()).unwrap();
        assert_eq!(
            json(|out| comparison.write_json(out))["warnings"],
            json!([format!("the {which} run missed 25.0% {EFFECT}")])
        );
    }
}

#[test]
fn a_report_of_no_samples_warns_too_and_no_count_overflows() {
    let mut builder = Builder::new(&header(Host::Deterministic));
    builder.missed_ticks = u64::MAX;
    let recording = read(&builder.finish());
    let report = Report::new(&recording, View::Tree, 0.0).unwrap();
    assert_eq!(
        written(|out| report.write_text(out, Style::default())),
        format!(
            "No samples: 3 were idle, 0 filtered and 0 lost.\nWarning: the run missed 100.0% {EFFECT}.\n"
        )
    );
}
