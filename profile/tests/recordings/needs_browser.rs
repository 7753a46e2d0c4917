//! The web page and the flame graph, used with a mouse and keys in Chromium.

use profile::{Format, Host};
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::builder::{Builder, header, read};
use crate::{MARKUP, example, export};

const BUTTON: [f64; 2] = [8.0, 8.0];

/// The middle of a row of the flame graph.
fn flame_row(depth: u8) -> f64 {
    f64::from(depth) * 19.0 + 9.0
}

fn zoom_and_search(browser: &mut Browser) {
    browser.click("#flame", [20.0, flame_row(2)]);
    assert_eq!(browser.text("#zoom"), "Zoomed to parse (30.00%)");
    browser.click("#flame", [1000.0, flame_row(3)]);
    assert_eq!(browser.text("#zoom"), "Zoomed to leaf (30.00%)");
    browser.click("#flame", [20.0, flame_row(0)]);
    browser.click("#flame", [450.0, flame_row(2)]);
    assert_eq!(
        browser.text("#zoom"),
        format!("Zoomed to {MARKUP} (20.00%)")
    );
    assert!(browser.text("#tooltip").starts_with(MARKUP));

    browser.click("#tab-inverted", BUTTON);
    browser.click("#flame", [20.0, flame_row(1)]);
    assert_eq!(browser.text("#zoom"), "Zoomed to leaf (45.00%)");
    browser.click("#flame", [900.0, flame_row(2)]);
    assert_eq!(browser.text("#zoom"), "Zoomed to walk (10.00%)");

    browser.click("#tab-table", BUTTON);
    assert_eq!(
        browser.text("#rows tr:nth-child(2)"),
        format!("20.00%\t20 M instructions\t20.00%\t20 M instructions\t{MARKUP}\tbin")
    );
    browser.click("#search", BUTTON);
    browser.call("Input.insertText", json!({"text": "WALK"}));
    assert_eq!(browser.text("#matches"), "10.00% match");
    assert_eq!(
        browser.text("#rows").trim(),
        "0.00%\t\t10.00%\t10 M instructions\twalk\tbin"
    );
    browser.click("#reset", BUTTON);
}

fn choose_threads_and_times(browser: &mut Browser) {
    browser.click("#tracks", [20.0, 2.5 * 18.0]);
    assert_eq!(browser.text("#selection"), "20 samples, 20 M instructions");
    assert_eq!(browser.text("#thread :checked"), "worker 1 (11)");
    assert!(
        browser
            .text("#rows")
            .starts_with("75.00%\t15 M instructions\t75.00%\t15 M instructions\tsys_copy")
    );
    browser.click("#reset", BUTTON);

    let width = browser
        .evaluate("document.querySelector('#tracks').clientWidth")
        .as_f64()
        .unwrap();
    let x = |ms: f64| 190.0 + (width - 190.0) * ms / 100.0;
    browser.drag("#tracks", [x(49.5), 5.0], [x(24.5), 5.0]);
    assert!(
        browser
            .text("#selection")
            .starts_with("25 samples, 25 M instructions, from 24.")
    );
    assert!(
        browser
            .text("#rows")
            .starts_with("60.00%\t15 M instructions\t60.00%\t15 M instructions\tleaf")
    );
    browser.click("#ruler", [x(30.0), 27.0]);
    assert_eq!(
        browser.text("#selection"),
        "60 samples, 60 M instructions, from 0 ns to 60 ms"
    );
    browser.click("#reset", BUTTON);

    browser.evaluate("const menu = document.querySelector('#process'); menu.selectedIndex = 2; menu.dispatchEvent(new Event('change'))");
    assert_eq!(browser.text("#process :checked"), format!("{MARKUP} (30)"));
    assert_eq!(browser.text("#selection"), "25 samples, 25 M instructions");
}

#[test]
fn the_page_and_the_flame_graph_work_and_keep_names_as_text() {
    let mut browser = Browser::start();
    let images = "document.querySelectorAll('img').length";
    let recording = read(&example().finish());
    browser.open_page(&export(&recording, Format::Html));
    assert_eq!(
        browser.text("#selection"),
        "100 samples, 100 M instructions"
    );
    zoom_and_search(&mut browser);
    choose_threads_and_times(&mut browser);
    assert_eq!(browser.evaluate(images), 0);

    browser.open_page(&export(
        &read(&Builder::new(&header(Host::Kvm)).finish()),
        Format::Html,
    ));
    browser.click("#tab-inverted", BUTTON);
    assert_eq!(browser.text("main"), "No samples.");

    browser.open("graph.svg", &export(&recording, Format::Svg));
    let titles =
        browser.evaluate("[...document.querySelectorAll('title')].map(title => title.textContent)");
    assert!(
        titles
            .as_array()
            .unwrap()
            .contains(&json!(format!("{MARKUP} (20 samples, 20.00%)"))),
        "{titles}"
    );
    assert_eq!(
        browser.evaluate("document.querySelectorAll('img, parsererror').length"),
        0
    );
    assert_eq!(browser.complaints, Vec::<Value>::new());
}
