//! The web page and the flame graphs, used with a mouse and keys in Chromium and in Firefox.

mod comparing;
mod details;
mod graphs;
mod keys;
mod selecting;
mod speedscope;
mod svg;

use profile::{Format, Recording};
use serde_json::Value;

use crate::browser::{Browser, Engine};
use crate::export;

/// A browser takes seconds to start, so each goes through all of a module's scenes.
macro_rules! in_both_browsers {
    ($($scene:ident),+ $(,)?) => {
        #[test]
        fn in_chromium() {
            super::play(crate::browser::Engine::Chromium, &[$($scene),+]);
        }

        #[test]
        #[ignore = "one browser is enough for `make test`; `make test-full` runs this"]
        fn in_firefox() {
            super::play(crate::browser::Engine::Firefox, &[$($scene),+]);
        }
    };
}
use in_both_browsers;

fn play(engine: Engine, scenes: &[fn(&mut Browser)]) {
    let mut browser = Browser::start(engine);
    for scene in scenes {
        browser.resize(1200, 800);
        scene(&mut browser);
        assert_eq!(
            browser.evaluate("document.querySelectorAll('img').length"),
            0
        );
        assert_eq!(browser.complaints, Vec::<Value>::new());
        assert_eq!(browser.requests, Vec::<String>::new());
    }
}

fn show(browser: &mut Browser, recording: &Recording) {
    browser.open_page(&export(recording, Format::Html));
}

/// The box in the flame graph whose name starts so.
fn flame(name: &str) -> String {
    format!("#flame-labels div|{name}")
}

/// The rows in sight of a table, with no empty cells.
fn rows(browser: &mut Browser, table: &str) -> Vec<String> {
    let tidy = |row: String| {
        let cells = row
            .split(" | ")
            .map(str::trim)
            .filter(|cell| !cell.is_empty());
        cells.collect::<Vec<_>>().join(" | ")
    };
    browser
        .texts(&format!("{table} tbody tr"))
        .into_iter()
        .map(tidy)
        .collect()
}

/// `across` is from 0 to 1.
fn box_color(browser: &mut Browser, name: &str, across: f64) -> [u8; 3] {
    let point = browser.point(&flame(name), across);
    browser.color("#flame canvas", point)
}
