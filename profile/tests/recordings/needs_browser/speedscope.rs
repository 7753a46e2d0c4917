//! Exports loaded and added up by speedscope's own page.

use std::collections::BTreeMap;

use profile::{Format, Host};

use crate::browser::{Browser, Engine};
use crate::builder::{Builder, header, read};
use crate::reported;

#[test]
fn its_totals_are_the_reports() {
    let mut builder = Builder::new(&header(Host::Deterministic));
    builder
        .add(30, &["main", "parse", "leaf"])
        .add(10, &["main", "walk", "walk", "leaf"]);
    builder
        .thread(10, 11, b"app", b"worker")
        .add(15, &["start", "walk"]);
    let recording = read(&builder.finish());
    let mut browser = Browser::start(Engine::Chromium);
    for (format, name, field) in [
        (Format::Folded, "profile.folded", "samples"),
        (Format::Pprof, "profile.pb.gz", "weight"),
    ] {
        let mut file = Vec::new();
        format.write(&recording, &mut file).unwrap();
        browser.visit_speedscope(&browser.save_for_speedscope(name, &file));

        let mut theirs = BTreeMap::new();
        for row in &browser.texts("tr")[1..] {
            let cells: Vec<_> = row.split(" | ").collect();
            let [total, own] = [cells[0], cells[1]].map(|cell| {
                let figure = cell.split(' ').next().unwrap().replace(',', "");
                figure.parse::<u64>().unwrap()
            });
            theirs.insert(cells[2].to_owned(), [own, total]);
        }
        theirs.retain(|name, _| !["app", "worker"].contains(&name.as_str()));
        assert_eq!(theirs, reported(&recording, field), "{name}");
    }
    assert_eq!(browser.requests, Vec::<String>::new());
}
