//! The flame graphs that are SVG files.

use profile::{CompareOptions, Comparison, Format, Host};
use serde_json::json;

use super::comparing::before_and_after;
use super::in_both_browsers;
use crate::browser::Browser;
use crate::builder::{Builder, header, read};
use crate::clocks::with_waiting;
use crate::{MARKUP, export, written};

in_both_browsers!(
    a_search_finds_what_is_displayed_and_keeps_its_share,
    notes_have_room_and_sleep_has_a_color,
    a_difference_is_visible_and_labelled,
);

fn search(browser: &mut Browser, text: &str) -> String {
    browser.evaluate(&format!("void (window.prompt = () => {})", json!(text)));
    browser.press("/");
    browser.text("#matched")
}

/// Those of the rectangles of the box whose name starts so.
fn fills(browser: &mut Browser, name: &str) -> Vec<[i16; 3]> {
    let fills = browser.evaluate(&format!(
        "[...all('#frames g|{name}')[0].querySelectorAll('rect')].map(it => getComputedStyle(it).fill.match(/\\d+/g).map(Number))"
    ));
    serde_json::from_value(fills).unwrap()
}

fn a_search_finds_what_is_displayed_and_keeps_its_share(browser: &mut Browser) {
    let mut builder = Builder::new(&header(Host::Kvm));
    builder.add(
        28,
        &["main", "load", "python3.11+0x1f1960", "python3.11+0x1f1960"],
    );
    builder
        .add(2, &["main", "load"])
        .add(50, &["main", "f (inlined)"])
        .add(20, &["main", MARKUP]);
    browser.open("graph.svg", &export(&read(&builder.finish()), Format::Svg));
    browser.hover(&format!("#frames g|{MARKUP}"));
    assert_eq!(
        browser.text("#details"),
        format!("{MARKUP} (20 samples, 20.00%)")
    );
    for (text, verdict) in [
        ("(inlined", "Matched: 50.00%"),
        ("^(load|f )", "Matched: 80.00%"),
        ("[", "Nothing matches"),
        ("python3.11+0x1f1960", "Matched: 28.00%"),
    ] {
        assert_eq!(search(browser, text), verdict);
    }
    assert_ne!(fills(browser, "python"), fills(browser, "load"));
    browser.click("#frames g|load");
    let drawn = "all('#frames rect').filter(it => it.getBoundingClientRect().width).length";
    assert_eq!(browser.evaluate(drawn), 6);
    assert_eq!(
        browser.text("#matched"),
        "Matched: 28.00% of all, 93.33% of the zoom"
    );
    browser.click("#unzoom");
    assert_eq!(browser.texts("#unzoom, #matched"), ["Matched: 28.00%"]);
    assert_eq!(browser.evaluate(drawn), 8);
    browser.go(-1);
    assert_eq!(browser.text("#unzoom"), "Reset Zoom");
    browser.click("#search");
    assert_eq!(browser.text("#matched"), "");
}

fn notes_have_room_and_sleep_has_a_color(browser: &mut Browser) {
    browser.open("graph.svg", &export(&with_waiting(), Format::Svg));
    let edges = browser.evaluate(
        "all('#title, #subtitle, .note, #search, #frames g:first-child')
        .map(part => part.getBoundingClientRect())
        .flatMap(box => [box.top, box.bottom])
        .concat(document.documentElement.height.baseVal.value)",
    );
    let edges: Vec<f64> = serde_json::from_value(edges).unwrap();
    assert!(edges.len() == 13 && edges.is_sorted(), "{edges:?}");
    let grey = fills(browser, "sys_sleep")[1];
    assert!(grey[2] - grey[0] < 25 && fills(browser, "main")[1] == grey);
    assert_eq!(fills(browser, "leaf").len(), 1);
}

fn a_difference_is_visible_and_labelled(browser: &mut Browser) {
    let [old, new] = before_and_after();
    let comparison = Comparison::new(&old, &new, &CompareOptions::default()).unwrap();
    browser.open("graph.svg", &written(|out| comparison.write_svg(out)));
    let [parse, save, steady] = ["parse", "save", "steady"].map(|it| fills(browser, it)[0]);
    assert!(
        parse[0] - parse[2] > 100 && save[2] - save[0] > 100,
        "{parse:?} {save:?}"
    );
    assert!(
        steady.iter().all(|part| (180..215).contains(part)),
        "{steady:?}"
    );
    browser.hover("#frames g|save");
    let figures = "400,000,000 instructions, 13.70%; total 1.30 G → 400 M, -900 M; self +0";
    assert_eq!(browser.text("#details"), format!("save ({figures})"));
}
