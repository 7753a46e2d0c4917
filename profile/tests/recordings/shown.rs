//! What a reader is shown by each view of a recording.

use std::time::Duration;

use profile::{
    Annotation, Check, CompareOptions, Comparison, Format, Info, Limits, Live, Report, Style,
};

use crate::builder::read;
use crate::every_view::views;
use crate::{export, go_tool_pprof, written};

/// Each view's name and text. `file` must have samples in `main` and `leaf`, and is compared with
/// itself.
pub fn every_view(file: &[u8]) -> Vec<(String, String)> {
    let (recording, style) = (&read(file), Style::default());
    let annotation = Annotation::new(recording, "leaf").unwrap();
    let diff = Comparison::new(recording, recording, &CompareOptions::default()).unwrap();
    let limits = Limits {
        max_regression_percent: Some(50.0),
        budgets: Vec::new(),
    };
    let check = Check::new(&diff, &limits).unwrap();
    let mut live = Live::start(file, Duration::MAX).unwrap();
    while live.advance() {}
    let page = export(recording, Format::Html);
    let page_data = page
        .lines()
        .find(|line| line.starts_with(r#"<script id="data""#));

    let named = [
        ("info", written(|out| Info::new(recording).write_text(out))),
        (
            "annotate",
            written(|out| annotation.write_text(out, style, false, |_| None)),
        ),
        ("diff", written(|out| diff.write_text(out, style, true))),
        (
            "diff in Markdown",
            written(|out| diff.write_markdown(out, true)),
        ),
        ("diff in SVG", written(|out| diff.write_svg(out))),
        ("check", written(|out| check.write_text(out, style))),
        ("top", live.notes()[0].lines().join("\n")),
        ("html", page_data.unwrap().to_owned()),
        ("svg", export(recording, Format::Svg)),
        ("firefox", export(recording, Format::Firefox)),
        ("pprof", go_tool_pprof(recording, "-top")),
    ];
    let reports = views("main").into_iter().map(|view| {
        let report = Report::new(recording, view.clone(), 0.0).unwrap();
        (
            format!("{view:?}"),
            written(|out| report.write_text(out, style)),
        )
    });
    let plain = [Format::Folded, Format::Jsonl, Format::PerfScript].map(|format| {
        (
            format!("{format:?}"),
            format.unstated_notes(recording).lines().join("\n"),
        )
    });
    let named = named
        .into_iter()
        .map(|(name, text)| (name.to_owned(), text));
    named.chain(reports).chain(plain).collect()
}
