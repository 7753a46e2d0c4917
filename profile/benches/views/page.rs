//! The web page in each browser. A figure is the median of three fresh loads, so nothing that the page
//! remembers can flatter it.

use std::time::Instant;

use profile::{Format, Recording};
use profile_harness::browser::{Browser, Engine};
use profile_harness::builder::read;

/// Keeps the longest time from an input to the end of the frame that shows it.
const STOPWATCH: &str = "['pointerup', 'click', 'keydown', 'input', 'change', 'scroll', 'popstate', 'resize'].forEach(kind =>
    addEventListener(kind, ({ timeStamp }) => requestAnimationFrame(() => setTimeout(() => {
        window.longest = Math.max(window.longest, performance.now() - timeStamp);
    })), true))";

type Action = (&'static str, fn(&mut Browser));

/// Each starts from where the last one ended.
const ACTIONS: &[Action] = &[
    ("zoom", |it| it.click("#flame-labels div:nth-child(2)")),
    ("go back", |it| it.go(-1)),
    ("scroll the graph", |it| it.scroll("#flame", 300)),
    ("scroll the threads", |it| it.scroll("#tracks", 4500)),
    ("choose a thread", |it| it.click(".track div")),
    ("reset", |it| it.click("#reset")),
    ("select a time", |it| {
        let (from, to) = (
            it.point(".lane:has(.tick)", 0.05),
            it.point(".lane:has(.tick)", 0.95),
        );
        it.drag(from, to);
    }),
    ("choose a region", |it| it.choose("#region", "round")),
    ("reset", |it| it.click("#reset")),
    ("invert", |it| it.click("#tab-inverted")),
    ("zoom inverted", |it| {
        it.click("#flame-labels div:nth-child(2)")
    }),
    ("reset", |it| it.click("#reset")),
    ("scroll inverted", |it| it.scroll("#flame", 300)),
    ("call tree", |it| it.click("#tab-tree")),
    ("fold recursion", |it| it.click("#fold")),
    ("unfold", |it| it.click("#fold")),
    ("search", |it| {
        it.click("#search");
        it.type_text("1");
    }),
    ("next match", |it| it.press("Enter")),
    ("clear the search", |it| it.press("Escape")),
    ("list functions", |it| it.click("#tab-table")),
    ("sort", |it| it.click("#table button|Total")),
    ("callers", |it| it.click("#table .name")),
    ("source", |it| it.click("#tab-source")),
    ("instructions", |it| it.click("#tab-instructions")),
    ("resize", |it| it.resize(1100, 800)),
];

const OTHER_FRAMES: Action = ("other frames", |it| it.choose("#frames", "Native"));

/// Milliseconds to open, and then for each action.
fn one_round(browser: &mut Browser, address: &str, actions: &[Action]) -> Vec<f64> {
    browser.resize(1200, 800);
    browser.visit("about:blank");
    let start = Instant::now();
    browser.visit_page(address);
    let mut times = vec![start.elapsed().as_secs_f64() * 1000.0];
    assert_eq!(browser.text("#selection"), "1,000,000 samples, 1000 s");
    assert_eq!(browser.texts("#thread option").len(), 501);
    browser.evaluate(STOPWATCH);
    for (name, action) in actions {
        browser.evaluate("window.longest = 0");
        action(browser);
        browser.settle();
        browser.settle();
        let time = browser.evaluate("window.longest").as_f64().unwrap();
        assert!(time > 0.0, "{name} did nothing");
        times.push(time);
    }
    times
}

/// Milliseconds for speedscope to open the same samples, as pprof, which has no times.
fn speedscope(browser: &mut Browser, recording: &Recording) -> f64 {
    let mut pprof = Vec::new();
    Format::Pprof.write(recording, &mut pprof).unwrap();
    let address = browser.save_for_speedscope("profile.pb.gz", &pprof);
    let start = Instant::now();
    browser.visit_speedscope(&address);
    start.elapsed().as_secs_f64() * 1000.0
}

pub fn measure(file: &[u8]) {
    let (recording, mut html) = (read(file), Vec::new());
    let start = Instant::now();
    Format::Html.write(&recording, &mut html).unwrap();
    let (samples, megabytes) = (recording.sample_count(), html.len() >> 20);
    println!(
        "page, {samples} samples: {megabytes} MB, written in {:.2?}",
        start.elapsed()
    );
    let other_frames = recording.has_scripts().then_some(OTHER_FRAMES);
    let actions: Vec<_> = ACTIONS.iter().copied().chain(other_frames).collect();
    let medians = [Engine::Chromium, Engine::Firefox].map(|engine| {
        let mut browser = Browser::start(engine);
        let address = browser.save("page.html", &html);
        let rounds = [(); 3].map(|()| one_round(&mut browser, &address, &actions));
        assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
        if !recording.has_scripts() {
            println!(
                "speedscope in {engine:?}, once: opens in {:.0} ms",
                speedscope(&mut browser, &recording)
            );
        }
        let median = |step: usize| {
            let mut times = rounds.each_ref().map(|round| round[step]);
            times.sort_by(f64::total_cmp);
            times[1]
        };
        (0..=actions.len()).map(median).collect::<Vec<_>>()
    });
    println!(
        "{:20} {:>8} {:>8} {:>8}",
        "milliseconds", "Chromium", "Firefox", "limit"
    );
    let steps = std::iter::once(("open", 2000.0)).chain(actions.iter().map(|it| (it.0, 200.0)));
    for (step, (name, limit)) in steps.enumerate() {
        let [chromium, firefox] = medians.each_ref().map(|times| times[step]);
        let verdict = if chromium.max(firefox) > limit {
            "  OVER"
        } else {
            ""
        };
        println!("{name:20} {chromium:8.0} {firefox:8.0} {limit:8}{verdict}");
    }
}
