//! The four views: zooming, searching, folding and scrolling, and the address that holds them.

use profile::{Format, Host};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{box_color, flame, in_both_browsers, rows, show};
use crate::browser::Browser;
use crate::builder::{Builder, header, read};
use crate::{MARKUP, example, export, reported};

in_both_browsers!(
    the_zoom_holds_in_every_view,
    the_address_restores_the_view,
    a_row_selects_its_function_and_a_search_has_three_forms,
    recursion_folds,
    tangled_stacks_add_up_as_in_the_report,
    each_view_starts_at_its_top,
    a_narrow_window_keeps_its_names,
    a_broken_file_or_address_is_no_blank_page,
);

fn the_zoom_holds_in_every_view(browser: &mut Browser) {
    show(browser, &read(&example().finish()));
    assert_eq!(
        browser.text("#selection"),
        "100 samples, 100 M instructions"
    );
    browser.hover(&flame(MARKUP));
    let figures = "20.00% total, 20.0 M instructions; 20.00% self";
    assert_eq!(
        browser.text("#tooltip"),
        format!("{MARKUP}\nbin\n{figures}")
    );

    browser.click(&flame("parse"));
    assert_eq!(browser.texts(&flame("")), ["all", "main", "parse", "leaf"]);
    browser.click("#tab-inverted");
    assert_eq!(browser.texts(&flame("")), ["all", "leaf", "parse", "main"]);
    browser.click("#tab-table");
    assert_eq!(browser.text("#clear-zoom"), "Zoomed to parse (30.00%)");
    let functions = rows(browser, "#table");
    assert_eq!(functions.len(), 3);
    assert_eq!(functions[0], "30.00% | 30.0 M | 30.00% | 30.0 M | leaf bin");
    browser.click("#clear-zoom");
    assert_eq!(
        rows(browser, "#table")[0],
        "45.00% | 45.0 M | 45.00% | 45.0 M | leaf bin"
    );
    browser.click("#table button|Total");
    assert_eq!(rows(browser, "#table")[0], "75.00% | 75.0 M | main bin");

    browser.click("#tab-inverted");
    browser.click(&flame("walk"));
    assert_eq!(
        browser.text("#clear-leaf"),
        "Ending in leaf under walk (10.00%)"
    );
    browser.click("#tab-tree");
    assert_eq!(
        browser.texts("#tree .name"),
        ["main", "walk", "walk", "walk", "leaf"]
    );
    assert_eq!(
        rows(browser, "#tree")[4],
        "10.00% | 10.0 M | 10.00% | 10.0 M | leaf bin"
    );
}

fn the_address_restores_the_view(browser: &mut Browser) {
    let seen = |browser: &mut Browser| {
        let search = browser.evaluate("all('#search')[0].value").to_string();
        let mut seen = browser.texts(
            "#thread :checked, #selection, .chip, #matches, [role=tab][aria-selected=true], h2",
        );
        seen.extend(
            [search]
                .into_iter()
                .chain(browser.texts("#flame-labels div, tbody tr")),
        );
        seen
    };
    show(browser, &read(&example().finish()));
    let steps: [fn(&mut Browser); 6] = [
        |it| it.click(".track div|worker"),
        |it| it.click(&flame("sys_copy")),
        |it| {
            it.click("#search");
            it.type_text("sys_w");
        },
        |it| it.click("#tab-tree"),
        |it| it.click("#tree .name|sys_copy"),
        |it| it.click("#tab-instructions"),
    ];
    let mut views = vec![seen(browser)];
    for step in steps {
        step(browser);
        let view = seen(browser);
        assert!(!views.contains(&view), "{view:?}");
        views.push(view);
    }
    browser.reload();
    assert_eq!(seen(browser), views[6]);
    for view in views[..6].iter().rev() {
        browser.go(-1);
        assert_eq!(&seen(browser), view);
    }
    browser.go(6);

    // The link outlives an export in which the functions come in another order.
    let link = browser.address();
    let mut builder = Builder::new(&header(Host::Deterministic));
    builder
        .add(1, &["other", "flush"])
        .thread(10, 11, b"app", b"worker 1");
    builder.add(4, &["start", "flush", "sys_write", "sys_copy"]);
    browser.visit_page(&link);
    assert_eq!(seen(browser), views[6]);
    browser.save("page.html", export(&read(&builder.finish()), Format::Html));
    browser.visit_page(&link);
    assert_eq!(browser.text("#clear-zoom"), "Zoomed to sys_copy (100.00%)");
}

fn a_row_selects_its_function_and_a_search_has_three_forms(browser: &mut Browser) {
    let mut builder = Builder::new(&header(Host::Kvm));
    builder
        .add(4, &["main", "read"])
        .add(6, &["main", "load", "read"]);
    builder
        .add(27, &["main", "thread_start"])
        .add(63, &["main", "f(a+b"]);
    show(browser, &read(&builder.finish()));
    browser.click("#tab-table");
    browser.click("#table .name|read");
    assert_eq!(
        browser.text("#function-cost"),
        "10.00% total, 10.0 ms; 10.00% self"
    );
    assert_eq!(browser.text("#matches"), "");
    browser.click("#tab-flame");
    let is_picked_out = |[red, green, _]: [u8; 3]| green > red;
    assert!(is_picked_out(box_color(browser, "read", 0.5)));
    assert!(!is_picked_out(box_color(browser, "thread_start", 0.5)));
    browser.click("#close");

    for (form, text, verdict) in [
        ("Contains", "READ", "37.00% match"),
        ("Contains", "(a+b", "63.00% match"),
        ("Contains", "write", "No function matches"),
        ("Exact", "read", "10.00% match"),
        ("Exact", "rea", "No function matches"),
        ("Regex", "^(load|thread)", "33.00% match"),
        ("Regex", "(a+b", "Not a regular expression"),
    ] {
        browser.choose("#match", form);
        browser.press("/");
        browser.type_text(text);
        assert_eq!(browser.text("#matches"), verdict, "{form} {text}");
        browser.press("Escape");
        browser.click("#hint");
    }

    browser.choose("#match", "Contains");
    browser.click(&flame("main"));
    browser.press("/ r e a d");
    let mut widths = Vec::new();
    for (keys, position) in [
        ("Enter", "1 of 3"),
        ("Enter", "2 of 3"),
        ("Shift+Enter Shift+Enter", "3 of 3"),
    ] {
        browser.press(keys);
        assert_eq!(browser.text("#position"), position);
        widths.push(browser.bounds("#flame-cursor")[2]);
    }
    assert!(
        widths[0] > 4.0 * widths[1] && widths[1] > widths[2],
        "{widths:?}"
    );
    browser.click("#tab-tree");
    browser.click("#previous");
    assert_eq!(
        browser.text("#tree [aria-selected=true]"),
        "6.00% | 6.00 ms | 6.00% | 6.00 ms | read bin"
    );

    browser.click("#search");
    browser.press("Escape");
    assert_eq!(
        browser.texts("#matches, #clear-zoom"),
        ["Zoomed to main (100.00%)"]
    );
    browser.click("#hint");
    browser.press("Escape");
    assert_eq!(browser.text("#clear-zoom"), "");
}

fn recursion_folds(browser: &mut Browser) {
    let mut builder = Builder::new(&header(Host::Kvm));
    builder.add(5, &["main", "eval", "eval", "eval", "add"]);
    builder.add(3, &["main", "eval", "call", "eval", "add"]);
    builder.add(2, &["main", "eval", "call", "eval", "call"]);
    show(browser, &read(&builder.finish()));
    assert_eq!(browser.texts(&flame("eval")).len(), 4);
    browser.click("#fold");
    assert_eq!(
        browser.texts(&flame("")),
        ["all", "main", "eval", "add", "call"]
    );
    browser.hover(&flame("add"));
    assert!(browser.text("#tooltip").contains("80.00% total"));
    browser.click("#tab-table");
    assert_eq!(
        rows(browser, "#table")[1],
        "20.00% | 2.00 ms | 50.00% | 5.00 ms | call bin"
    );
}

fn tangled_stacks_add_up_as_in_the_report(browser: &mut Browser) {
    let names: Vec<_> = (0..12).map(|number| format!("f{number:x}")).collect();
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut pick = || random.next_u32() as usize % names.len();
    let mut builder = Builder::new(&header(Host::Kvm));
    for _ in 0..10_000 {
        let stack: Vec<_> = (0..=pick()).map(|_| names[pick()].as_str()).collect();
        builder.add(1, &stack);
    }
    let recording = read(&builder.finish());
    let share = |samples: u64| format!("{}.{:02}%", samples / 100, samples % 100);
    let expected = reported(&recording, "samples");
    show(browser, &recording);
    browser.click("#tab-table");
    assert_eq!(browser.texts("#table .name").len(), expected.len());
    for row in rows(browser, "#table") {
        let cells: Vec<_> = row.split(" | ").collect();
        assert_eq!([cells[0], cells[2]], expected[&cells[4][..2]].map(share));
    }
    // Folding moves no sample to another leaf.
    browser.click("#tab-inverted");
    browser.click("#fold");
    for (name, [own, _]) in expected.into_iter().take(3) {
        browser.hover(&flame(&name));
        assert!(
            browser
                .text("#tooltip")
                .contains(&format!("\n{} total", share(own)))
        );
    }
}

fn each_view_starts_at_its_top(browser: &mut Browser) {
    let names: Vec<_> = (0..200).map(|depth| format!("f{depth}")).collect();
    let mut builder = Builder::new(&header(Host::Kvm));
    builder.add(9, &names.iter().map(String::as_str).collect::<Vec<_>>());
    builder.thread(10, 11, b"app", b"shallow").add(1, &["f0"]);
    show(browser, &read(&builder.finish()));
    browser.scroll("#flame", 1900);
    assert_eq!(browser.text(&flame("")), "f99");
    browser.click("#tab-inverted");
    assert_eq!(browser.texts(&flame(""))[..2], ["all", "f199"]);
    browser.click("#tab-table");
    browser.scroll("#table", 100_000);
    assert_eq!(browser.texts("#table .name").last().unwrap(), "f198");
    browser.click("#tab-flame");
    browser.scroll("#flame", 100_000);
    assert_eq!(browser.texts(&flame("")).last().unwrap(), "f199");
    browser.click(".track div|shallow");
    assert_eq!(browser.texts(&flame("")), ["all", "f0"]);
    browser.click("#tab-table");
    assert_eq!(browser.texts("#table .name"), ["f0"]);
}

fn a_narrow_window_keeps_its_names(browser: &mut Browser) {
    browser.resize(640, 800);
    show(browser, &crate::clocks::with_waiting());
    for view in ["table", "tree"] {
        browser.click(&format!("#tab-{view}"));
        browser.click(&format!("#{view} .name|leaf"));
        for table in [view, "sheet"] {
            let [left, top, width, _] = browser.bounds(&format!("#{table} tbody td:last-child"));
            assert!(
                width >= 270.0 && left + width <= 640.0 && top < 720.0,
                "{table}: {left} {top} {width}"
            );
        }
    }
}

fn a_broken_file_or_address_is_no_blank_page(browser: &mut Browser) {
    let page = export(&read(&example().finish()), Format::Html);
    for part in [
        "<style>",
        "<main>",
        r#""samples":"#,
        "class Flame",
        "<template",
    ] {
        let length = page.find(part).unwrap() + 7;
        browser.open("short.html", &page[..length]);
        assert!(
            browser.text("body").starts_with("This file is cut short"),
            "{part}"
        );
    }
    // A browser may complain of what it could not parse.
    browser.complaints.clear();
    browser.open_page(&page.replace(r#""step":""#, r#""step":"AAAA"#));
    assert!(browser.text("#facts").starts_with("This file is damaged"));
    browser.complaints.clear();

    let address = browser.save("page.html", &page);
    let junk = "view=x&event=9&thread=-1&process=1e9&time=9-NaN&zoom=a.b&leaf=.&at=%&function=constructor&region=%3Cb%3E&sort=z";
    browser.visit_page(&format!("{address}#{junk}"));
    assert_eq!(
        browser.text("#selection"),
        "100 samples, 100 M instructions"
    );
    browser.visit_page(&format!("{address}#time=99500000-99600000"));
    assert_eq!(browser.text("main"), "No samples in this selection.");

    show(browser, &read(&Builder::new(&header(Host::Kvm)).finish()));
    for tab in ["#tab-inverted", "#tab-tree", "#tab-table"] {
        browser.click(tab);
        assert_eq!(browser.text("main"), "No samples.");
    }
}
