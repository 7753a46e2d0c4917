//! Runs all that can be done with untrusted bytes, for property tests and fuzz targets.

use std::io::sink;

use profile::{
    Annotation, Budget, Cause, CauseReport, Check, CompareOptions, Comparison, Format, Frames,
    Gate, Grouping, Image, Info, Layout, Limits, ModuleSource, Page, Recording, RegionReport,
    Report, ScriptAnnotation, Selectors, SortKey, Style, Symbolizer, View,
};

use crate::stripped::with_debug_file;

pub const FORMATS: [Format; 8] = [
    Format::Jsonl,
    Format::Timeline,
    Format::Folded,
    Format::Svg,
    Format::Html,
    Format::Pprof,
    Format::Firefox,
    Format::PerfScript,
];

pub fn views(symbol: &str) -> Vec<View> {
    let groupings = [
        Grouping::Symbol,
        Grouping::Module,
        Grouping::Process,
        Grouping::Thread,
        Grouping::Cpu,
        Grouping::Line,
    ];
    let trees = [
        View::Tree,
        View::Callers(symbol.into()),
        View::Callees(symbol.into()),
    ];
    groupings.map(View::Flat).into_iter().chain(trees).collect()
}

fn show(recording: &Recording, baseline: &Recording, style: Style) {
    Info::new(recording).write_text(&mut sink()).unwrap();
    for report in views("main")
        .into_iter()
        .flat_map(|view| Report::new(recording, view, 0.0))
    {
        report.write_text(&mut sink(), style).unwrap();
    }
    let mut layout = Layout::default();
    for cause in [Cause::SystemCall, Cause::Wait, Cause::Waker, Cause::Mapping] {
        let report = CauseReport::new(recording, cause, &layout);
        report.write_text(&mut sink(), style).unwrap();
    }
    let mut charged = recording.clone();
    charged.charge_askers();
    let report = Report::new(&charged, View::Flat(Grouping::Line), 0.0).unwrap();
    report.write_text(&mut sink(), style).unwrap();
    layout.keys = vec![SortKey::Thread, SortKey::Symbol, SortKey::Line];
    let sorted = Report::with_layout(recording, View::Flat(Grouping::Symbol), layout);
    sorted.unwrap().write_text(&mut sink(), style).unwrap();
    Page::new(recording, Frames::Mixed).embed_sources(|_| Some("one\ntwo\n".to_owned()));
    for format in FORMATS {
        format.write(recording, &mut sink()).unwrap();
        drop(format.unstated_notes(recording));
    }
    if let Ok(annotation) = Annotation::new(recording, "leaf") {
        annotation
            .write_text(&mut sink(), style, false, |_| None)
            .unwrap();
    }
    if let Ok(annotation) = ScriptAnnotation::new(recording, "work") {
        let source = |_: &str| Some("one\ntwo\n".to_owned());
        (annotation.write_text(&mut sink(), style, false, source)).unwrap();
    }
    if let Ok(comparison) = Comparison::new(baseline, recording, &CompareOptions::default()) {
        comparison.write_text(&mut sink(), style, true).unwrap();
        comparison.write_markdown(&mut sink(), true).unwrap();
        comparison.write_svg(&mut sink()).unwrap();
        comparison.page().write(&mut sink()).unwrap();
        let budgets = vec![Budget {
            symbol: "leaf".into(),
            percent: 50.0,
        }];
        drop(Check::new(
            &comparison,
            &Limits {
                max_regression_percent: Some(50.0),
                budgets,
            },
        ));
    }
    let by_region = RegionReport::new(recording, &[]);
    by_region.write_text(&mut sink(), style).unwrap();
    for sides in [[baseline, recording], [recording, baseline], [recording; 2]] {
        let sides = sides.map(std::slice::from_ref);
        if let Ok(gate) = Gate::compare_regions(sides, &CompareOptions::default()) {
            gate.write_text(&mut sink(), style).unwrap();
            gate.write_markdown(&mut sink()).unwrap();
            gate.write_json(&mut sink()).unwrap();
        }
    }
}

/// Whatever opens must show in every view, and must split exactly.
pub fn of_recording(file: &[u8], baseline: &Recording) {
    let Ok(recording) = Recording::read(file) else {
        return;
    };
    let style = Style {
        width: Some(file.len() % 100),
        color: true,
    };
    show(&recording, baseline, style);
    for frames in [Frames::Mixed, Frames::Native]
        .into_iter()
        .filter(|_| recording.has_scripts())
    {
        let mut shown = recording.clone();
        shown.drop_inlined_calls();
        shown.keep_frames(frames);
        show(&shown, baseline, style);
    }
    let halves = [false, true].map(|invert| {
        let mut half = Vec::new();
        let selectors = Selectors {
            regions: vec!["load".into()],
            invert,
            ..Selectors::default()
        };
        profile::filter(file, &selectors, &mut half).unwrap();
        Recording::read(&half[..]).unwrap().sample_count()
    });
    assert_eq!(halves[0] + halves[1], recording.sample_count());
    let mut named = Vec::new();
    profile::symbolize(file, |_| Some(with_debug_file()), &mut named).unwrap();
    let named = Recording::read(&named[..]).unwrap();
    assert_eq!(named.sample_count(), recording.sample_count());
}

/// Whatever a file holds, a function's extent is around the offset that was asked about.
pub fn of_elf(bytes: &[u8]) {
    let mut symbolizer = Symbolizer::default();
    let module = symbolizer.add_module(
        b"/bin/program",
        ModuleSource::Elf(Image::Bytes(bytes.into())),
    );
    for offset in (0..0x2000).step_by(16).chain([u64::MAX]) {
        let extent = symbolizer.resolve(module, offset).extent;
        assert!(extent.start <= offset && offset <= extent.end);
    }
}
