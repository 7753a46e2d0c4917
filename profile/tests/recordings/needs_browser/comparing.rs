//! Two recordings in one page.

use profile::{CompareOptions, Comparison, Host, Recording, Scope, Selectors};

use super::{box_color, flame, in_both_browsers, rows};
use crate::browser::Browser;
use crate::builder::{Builder, header, read};
use crate::written;

in_both_browsers!(changes_are_told_from_noise, costs_are_by_iteration);

/// `parse` grows, `save` loses its callee, and `steady` wobbles. No thread keeps its id.
pub fn before_and_after() -> [Recording; 2] {
    [(10, 500, 900, 1000), (50, 1500, 0, 1020)].map(|(pid, parse, flush, steady)| {
        let mut builder = Builder::new(&header(Host::Deterministic));
        builder
            .thread(pid, pid, b"app", b"app")
            .add(parse, &["main", "parse"]);
        builder
            .add(400, &["main", "save"])
            .add(flush, &["main", "save", "flush"]);
        builder
            .thread(pid, pid + 1, b"app", b"helper")
            .add(steady, &["steady"]);
        read(&builder.finish())
    })
}

fn compare(browser: &mut Browser, [old, new]: &[Recording; 2], options: &CompareOptions) {
    let comparison = Comparison::new(old, new, options).unwrap();
    browser.open_page(&written(|out| comparison.page().write(out)));
}

fn changes_are_told_from_noise(browser: &mut Browser) {
    compare(browser, &before_and_after(), &CompareOptions::default());
    assert!(
        browser
            .text("#notes")
            .starts_with("Total: 2.80 G → 2.92 G instructions, +4.29%")
    );
    let [parse, save, steady] = ["parse", "save", "steady"].map(|it| box_color(browser, it, 0.5));
    let redness = |[red, _, blue]: [u8; 3]| i16::from(red) - i16::from(blue);
    assert!(redness(parse) > 100 && redness(save) < -100 && redness(steady).abs() < 25);
    browser.hover(&flame("save"));
    let figures =
        "Total 1.30 G → 400 M instructions (-900 M)\nSelf 400 M → 400 M instructions (+0)";
    assert_eq!(browser.text("#tooltip"), format!("save\nbin\n{figures}"));
    assert!(browser.texts(&flame("flush")).is_empty());
    browser.choose("#event", "Widths of the old");
    assert_eq!(browser.text(&flame("flush")), "flush");
    browser.choose("#event", "Widths of the new");

    browser.click("#tab-table");
    let expected = [
        "+1.00 G | 500 M | 1.50 G | +1.00 G | 500 M | 1.50 G | parse bin",
        "-900 M | 900 M | -900 M | 900 M | flush bin",
        "~+20.0 M | 1.00 G | 1.02 G | ~+20.0 M | 1.00 G | 1.02 G | steady bin",
    ];
    assert_eq!(rows(browser, "#table")[..3], expected);
    browser.click("#table .name|parse");
    browser.click("#tab-instructions");
    assert_eq!(browser.text("#sheet .groups th"), "New");
    assert!(rows(browser, "#sheet")[2].starts_with("100.00% | 2 |"));
    browser.click("#close");
    browser.click(".track div|helper");
    assert_eq!(rows(browser, "#table"), expected[2..]);
}

fn costs_are_by_iteration(browser: &mut Browser) {
    let regions = vec!["work".to_owned()];
    let sides = [(10, 1000), (40, 2000)].map(|(iterations, samples)| {
        let mut builder = Builder::new(&header(Host::Deterministic));
        let work = |it: &mut Builder| _ = it.add(samples, &["work"]);
        builder.counted_region(
            (Scope::Guest, "work"),
            iterations,
            samples as u64 * 1_000_000,
            work,
        );
        let (mut recording, regions) = (read(&builder.finish()), regions.clone());
        assert!(
            recording
                .select(&Selectors {
                    regions,
                    ..Selectors::default()
                })
                .is_empty()
        );
        recording
    });
    compare(
        browser,
        &sides,
        &CompareOptions {
            regions,
            ..CompareOptions::default()
        },
    );
    assert!(
        browser
            .text("#notes")
            .starts_with("Cost per iteration: 100 M → 50.0 M")
    );
    assert_eq!(
        browser.text("#selection"),
        "2,000 samples, 100 M → 50.0 M instructions (-50.0 M)"
    );
}
