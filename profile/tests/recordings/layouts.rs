//! A report's rows as perf's options choose and order them.

use profile::{Format, Grouping, Layout, Report, Selectors, SortKey, Style, View};

use crate::builder::read;
use crate::{example, export, go_tool_pprof, json, simulated, written};

const TABLE: View = View::Flat(Grouping::Symbol);

/// The lines of the table, with single spaces.
fn table(file: &[u8], view: View, choose: impl FnOnce(&mut Layout)) -> Vec<String> {
    let (recording, mut layout) = (read(file), Layout::default());
    choose(&mut layout);
    let report = Report::with_layout(&recording, view, layout).unwrap();
    let text = written(|out| report.write_text(out, Style::default()));
    let lines = text.lines().skip_while(|line| !line.is_empty()).skip(1);
    lines
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn a_table_is_ordered_by_total_and_cut_short() {
    let rows = table(&example().finish(), TABLE, |it| {
        (it.by_total, it.most_rows) = (true, Some(3))
    });
    let expected = [
        "Self Total Samples Symbol Module",
        "0.00% 75.00% 0 main bin",
        "45.00% 45.00% 45 leaf bin",
        "0.00% 30.00% 0 parse bin",
        "7 smaller rows left out; a higher --limit shows more",
    ];
    assert_eq!(rows, expected);
}

#[test]
fn without_children_the_least_share_is_of_self() {
    let with = table(&example().finish(), TABLE, |it| it.min_percent = 40.0);
    assert_eq!(
        with[1..3],
        ["45.00% 45.00% 45 leaf bin", "0.00% 75.00% 0 main bin"]
    );
    let without = table(&example().finish(), TABLE, |it| {
        (it.hides_totals, it.min_percent) = (true, 40.0)
    });
    assert_eq!(
        without[..2],
        ["Self Samples Symbol Module", "45.00% 45 leaf bin"]
    );
    assert!(without[2].starts_with("9 smaller rows"), "{without:?}");
}

#[test]
fn a_tree_keeps_its_costliest_rows_and_counts_samples() {
    let rows = table(&example().finish(), View::Tree, |it| {
        (it.counts_samples, it.most_rows) = (true, Some(3))
    });
    let expected = [
        "Total Self Samples Symbol Module",
        "75.00% 75 main bin",
        "30.00% 30 parse bin",
        "30.00% 30.00% 30 leaf bin",
    ];
    assert_eq!(rows[..4], expected);
}

#[test]
fn keys_combine_and_count_recursion_once() {
    let file = example().finish();
    let rows = table(&file, TABLE, |it| {
        it.keys = vec![SortKey::ThreadName, SortKey::Symbol]
    });
    assert_eq!(
        rows[..2],
        [
            "Self Total Samples Command Symbol",
            "40.00% 40.00% 40 app leaf"
        ]
    );
    for row in [
        "0.00% 10.00% 0 app walk",
        "5.00% 20.00% 5 worker 1 sys_write [k]",
    ] {
        assert!(rows.iter().any(|it| it == row), "{row}: {rows:#?}");
    }
    let rows = table(&file, TABLE, |it| {
        it.keys = vec![SortKey::Cpu, SortKey::Process, SortKey::Module]
    });
    assert_eq!(rows[1], "40.00% 40.00% 40 0 10:app bin");
    assert_eq!(rows.last().unwrap(), "0.00% 20.00% 0 1 10:app bin");

    let (recording, mut layout) = (read(&file), Layout::default());
    layout.keys = vec![SortKey::Thread];
    let report = Report::with_layout(&recording, TABLE, layout).unwrap();
    let row = json(|out| report.write_json(out))["events"][0]["rows"][0].take();
    assert_eq!(
        (&row["tid"], &row["thread"], &row["self_samples"]),
        (&10.into(), &"app".into(), &40.into())
    );
    assert_eq!(row.get("symbol"), None);
}

#[test]
fn several_events_are_cut_short_side_by_side() {
    let rows = table(&simulated::file(simulated::CACHE), TABLE, |it| {
        it.most_rows = Some(1)
    });
    assert!(
        rows[1].ends_with(" scan bin") && rows[2].starts_with("1 smaller row "),
        "{rows:?}"
    );
}

#[test]
fn an_export_says_what_selected_it() {
    let mut recording = read(&example().finish());
    assert!(!export(&recording, Format::Html).contains("Selected by"));
    let selectors = Selectors {
        tids: vec![10..=11, 30..=30],
        invert: true,
        ..Selectors::default()
    };
    assert!(recording.select(&selectors).is_empty());
    assert!(!export(&recording, Format::Html).contains("sys_copy"));
    let exports = [Format::Html, Format::Svg, Format::Firefox].map(|it| export(&recording, it));
    for text in exports.iter().chain([&go_tool_pprof(&recording, "-top")]) {
        assert!(text.contains("Selected by --tid 10-11,30 --invert, which left out 85 samples."));
    }
}
