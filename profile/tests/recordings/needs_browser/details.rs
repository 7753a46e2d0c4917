//! One function's callers, source and instructions, with each choice of frames and of events.

use profile::{Frames, Page};
use profile_harness::scripts;

use super::{flame, in_both_browsers, rows, show};
use crate::browser::Browser;
use crate::builder::read;
use crate::{MARKUP, example, simulated, written};

in_both_browsers!(
    callers_and_callees_go_by_total,
    instructions_have_their_costs,
    source_has_costs_by_line_in_each_choice_of_frames,
    events_stand_side_by_side,
);

fn callers_and_callees_go_by_total(browser: &mut Browser) {
    show(browser, &read(&example().finish()));
    browser.double_click(&flame("start"));
    assert_eq!(
        browser.texts("#clear-zoom, h2"),
        ["Zoomed to start (20.00%)", "start"]
    );
    browser.click("#reset");
    browser.click("#tab-table");
    browser.click("#table .name|leaf");
    let expected = [
        "Callers",
        "30.00% | 30.0 M | parse bin",
        "10.00% | 10.0 M | walk bin",
        "Callees",
        "None was sampled",
    ];
    assert_eq!(rows(browser, "#sheet"), expected);
    browser.click("#sheet .name|walk");
    let [main, walk, leaf] =
        ["main", "walk", "leaf"].map(|it| format!("10.00% | 10.0 M | {it} bin"));
    let mut found = rows(browser, "#sheet");
    found[1..3].sort();
    found[4..].sort();
    assert_eq!(found, ["Callers", &main, &walk, "Callees", &leaf, &walk]);
    browser.click(".track div|worker");
    assert_eq!(
        browser.text("#function-cost"),
        "It has no sample in this selection."
    );
}

fn instructions_have_their_costs(browser: &mut Browser) {
    show(browser, &read(&example().finish()));
    browser.double_click(&flame("sys_copy"));
    browser.click("#tab-instructions");
    let expected = [
        "sys_copy at [kernel]+0x1400",
        "0 | xor     eax, eax",
        "100.00% | 2 | L1:   inc     eax",
        "4 | jne     L1 ↑",
        "6 | ret",
    ];
    assert_eq!(rows(browser, "#sheet"), expected);
    browser.click("#tab-source");
    assert!(
        browser
            .text("#sheet-note")
            .starts_with("The recording has no lines")
    );
}

fn source_has_costs_by_line_in_each_choice_of_frames(browser: &mut Browser) {
    let mut page = Page::new(&read(&scripts::example().finish()), Frames::Mixed);
    let source = format!(
        "import x\r\ndef work():\r\n\ta = 1\r\n\t{MARKUP}\r\n\tcall()\r\n{}secret\n",
        "#\n".repeat(40)
    );
    assert_eq!(
        page.embed_sources(|file| (file.path == "app.py").then(|| source.clone())),
        1
    );
    browser.open_page(&written(|out| page.write(out)));
    browser.double_click(&flame("work"));
    browser.click("#tab-source");
    let expected = [
        "app.py",
        "1 | import x",
        "2 | def work():",
        "46.15% | 46.15% | 3 | a = 1",
        &format!("15.38% | 38.46% | 4 | {MARKUP}"),
        "6.15% | 5 | call()",
    ];
    assert_eq!(rows(browser, "#sheet")[..6], expected);
    browser.scroll("#sheet", 100_000);
    assert!(
        rows(browser, "#sheet")
            .ends_with(&["26 | #".into(), "9.23% | ? | No line is known".into()])
    );
    browser.click("#tab-instructions");
    assert!(
        browser
            .text("#sheet-note")
            .starts_with("A script's function has lines")
    );

    browser.click("#reset");
    browser.double_click(&flame("hot"));
    browser.click("#tab-source");
    assert_eq!(rows(browser, "#sheet"), ["app.js", "100.00% | 7"]);
    assert!(
        browser
            .text("#sheet-note")
            .starts_with("app.js is not in this page")
    );

    browser.click("#reset");
    browser.click("#tab-table");
    for (frames, top) in [("All", "eval"), ("Native", "eval"), ("Mixed", "work")] {
        browser.choose("#frames", frames);
        browser.reload();
        assert_eq!(browser.text("#table .name"), top);
        assert_eq!(
            browser.text("#legend").contains("Python"),
            frames != "Native"
        );
    }
}

fn events_stand_side_by_side(browser: &mut Browser) {
    show(browser, &read(&simulated::file(simulated::CACHE)));
    assert!(browser.text("#notes").contains(simulated::CACHE));
    browser.click("#tab-table");
    assert_eq!(
        browser.texts("#table .groups th"),
        ["cache-misses", "instructions", "estimated-cycles", ""]
    );
    let scan =
        "90.00% | 45.0 k | 90.00% | 45.0 k | 18.00 | 25.00% | 25.00% | 46.67% | 46.67% | scan bin";
    assert_eq!(rows(browser, "#table")[0], scan);
    assert!(rows(browser, "#table")[1].contains("| ~0.67 |"));
    browser.choose("#event", "instructions");
    assert_eq!(
        browser.text("#selection"),
        "100 samples, 10.0 M instructions"
    );
    assert_eq!(browser.text("#table .name"), "hash");
    browser.click("#tab-flame");
    let [hash, main] = ["hash", "main"].map(|it| browser.bounds(&flame(it))[2]);
    assert!((hash / main - 0.75).abs() < 0.01);
}
