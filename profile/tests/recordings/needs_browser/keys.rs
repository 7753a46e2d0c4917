//! The page with no mouse.

use super::{flame, in_both_browsers, show};
use crate::browser::Browser;
use crate::builder::read;
use crate::example;

in_both_browsers!(a_time_and_a_thread_are_picked, the_graph_zooms, rows_open);

fn tab_to(browser: &mut Browser, id: &str) {
    for _ in 0..40 {
        browser.press("Tab");
        if browser.evaluate("document.activeElement.id") == id {
            return;
        }
    }
    panic!("Tab never reaches {id}");
}

fn a_time_and_a_thread_are_picked(browser: &mut Browser) {
    show(browser, &read(&example().finish()));
    tab_to(browser, "timeline");
    browser.press("Right Right Shift+Right Shift+Right Shift+Right");
    assert_eq!(
        browser.texts("#clear-time, #selection"),
        ["4.00 ms to 10.0 ms", "6 samples, 6.00 M instructions"]
    );
    browser.press("Shift+End Down Down Enter");
    assert_eq!(
        browser.texts("#thread :checked, #selection"),
        ["worker 1 (11)", "20 samples, 20.0 M instructions"]
    );
    browser.press("Escape ?");
    assert_eq!(
        browser.text("#selection"),
        "100 samples, 100 M instructions"
    );
    assert!(browser.text("#help").contains("zooms in"));
}

fn the_graph_zooms(browser: &mut Browser) {
    show(browser, &read(&example().finish()));
    tab_to(browser, "flame");
    browser.press("Down Right Down");
    assert!(browser.text("#tooltip").starts_with("flush\n"));
    browser.press("Enter");
    assert_eq!(
        browser.texts(&flame("")),
        ["all", "start", "flush", "sys_write", "sys_copy"]
    );
    browser.press("Backspace");
    assert_eq!(browser.text("#clear-zoom"), "Zoomed to start (20.00%)");
    browser.press("Down Down d");
    assert_eq!(browser.text("h2"), "sys_write");
    browser.press("Down");
    assert_eq!(browser.text("h2"), "sys_copy");
}

fn rows_open(browser: &mut Browser) {
    show(browser, &read(&example().finish()));
    tab_to(browser, "tab-flame");
    browser.press("Right Right");
    tab_to(browser, "tree");
    browser.press("Down Left");
    let names = |browser: &mut Browser| browser.texts("#tree .name").join(" ");
    assert_eq!(names(browser), "main start flush sys_write sys_copy leaf");
    browser.reload();
    assert_eq!(names(browser), "main start flush sys_write sys_copy leaf");
    tab_to(browser, "tree");
    browser.press("Right Right z");
    assert_eq!(names(browser), "main parse leaf");

    show(browser, &read(&example().finish()));
    tab_to(browser, "tab-flame");
    browser.press("Left");
    tab_to(browser, "table");
    browser.press("End Home Enter");
    assert_eq!(browser.text("h2"), "leaf");
    tab_to(browser, "sheet");
    browser.press("Down Down Enter");
    assert_eq!(browser.text("h2"), "parse");
    browser.press("Escape Down Enter");
    assert_eq!(browser.text("h2"), crate::MARKUP);
}
