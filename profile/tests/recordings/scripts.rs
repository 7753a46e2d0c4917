//! Languages' frames beside native ones, through every view.

use std::time::Duration;

use profile::{
    Budget, CompareOptions, Comparison, Format, Frames, Gate, Grouping, Host, Info, Limit, Live,
    Recording, Report, Rules, ScriptAnnotation, Selectors, Style, View,
};
use profile_harness::scripts::{NOTE, example};
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use crate::builder::{Builder, header, read};
use crate::{every_view, export, framing, go_tool_pprof, info, json, json_lines, seeded, written};

fn shown(builder: Builder, frames: Frames) -> Recording {
    let mut recording = read(&builder.finish());
    recording.keep_frames(frames);
    recording
}

fn of_stacks(stacks: &[(usize, &str)]) -> Builder {
    let mut builder = Builder::new(&header(Host::Deterministic));
    for (count, stack) in stacks {
        builder.add_mixed(*count, stack);
    }
    builder
}

fn rows(recording: &Recording, grouping: Grouping) -> Vec<Value> {
    let report = Report::new(recording, View::Flat(grouping), 0.0).unwrap();
    let report = json(|out| report.write_json(out));
    report["events"][0]["rows"].as_array().unwrap().clone()
}

#[test]
fn mixed_stacks_have_scripts_in_place_of_their_interpreters() {
    assert_eq!(
        export(&shown(example(), Frames::Mixed), Format::Folded),
        "app;main;<module>;main;work 40\n\
         app;main;<module>;main;work;gc_collect_main 6\n\
         app;main;<module>;main;work;leaf;sys_read_[k] 15\n\
         app;main;<module>;main;work;main 4\n\
         app;main;Py_RunMain;PyInit 5\n\
         app;main;Work.clone;[jit]+0x7000 10\n\
         app;main;uv_run;tick;deflate 8\n\
         app;main;uv_run;tick;hot;tiny 12\n"
    );
}

#[test]
fn native_functions_cost_the_same_with_all_frames_as_with_native_ones() {
    let [mut all, native] =
        [Frames::All, Frames::Native].map(|it| rows(&shown(example(), it), Grouping::Symbol));
    let scripts: Vec<_> = all.extract_if(.., |row| !native.contains(row)).collect();
    assert_eq!(all, native);
    assert_eq!(scripts.len(), 8);
    assert!(scripts.iter().all(|row| row["self_samples"] == 0));
    assert!(native.iter().any(|row| row["symbol"] == "Interpreter"));
}

#[test]
fn jsonl_has_languages_and_keeps_the_native_leaf_first() {
    let samples = json_lines(&shown(example(), Frames::All), Format::Jsonl);
    assert_eq!(
        samples[70]["frames"].as_array().unwrap()[..2],
        [
            json!({"symbol": null, "module": "[jit]", "address": "0x7000", "kernel": false,
                "inlined": false, "file": null, "line": null, "language": null}),
            json!({"symbol": "tiny", "module": "app.js", "address": "0x7000", "kernel": false,
                "inlined": true, "file": "app.js", "line": 1, "language": "javascript"}),
        ]
    );
    let samples = json_lines(&shown(example(), Frames::Mixed), Format::Jsonl);
    assert_eq!(
        samples[60]["frames"][1],
        json!({"symbol": "work", "module": "app.py", "address": "0x0", "kernel": false,
            "inlined": false, "file": "app.py", "line": null, "language": "python"})
    );
}

#[test]
fn an_inlined_script_folds_into_its_caller() {
    let mut recording = read(&of_stacks(&[(2, "hot@a.js:7 +tiny@a.js:1 @jit")]).finish());
    recording.drop_inlined_calls();
    recording.keep_frames(Frames::Mixed);
    assert_eq!(export(&recording, Format::Folded), "app;hot 2\n");
}

#[test]
fn a_cut_walk_names_its_last_native_module_whatever_is_shown() {
    for frames in [Frames::All, Frames::Mixed, Frames::Native] {
        let mut builder = of_stacks(&[]);
        builder.next.end = "unmapped";
        builder.add_mixed(3, "work@app.py:3 eval@python").next.end = "script-unreadable";
        builder.add_mixed(1, "main eval@python");
        let recording = shown(builder, frames);
        let report = Report::new(&recording, View::Tree, 0.0).unwrap();
        let text = written(|out| report.write_text(out, Style::default()));
        let expected = "incomplete: 75.00% unmapped in python3.11, 25.00% script-unreadable\n";
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn lines_have_their_own_costs() {
    let by_line = rows(&shown(example(), Frames::Mixed), Grouping::Line);
    let of_work: Vec<_> = (by_line.iter().filter(|row| row["symbol"] == "work"))
        .map(|row| json!([row["line"], row["self_samples"], row["total_samples"]]))
        .collect();
    let expected = json!([[3, 30, 30], [4, 10, 25], [null, 0, 6], [5, 0, 4]]);
    assert_eq!(json!(of_work), expected);
}

#[test]
fn annotate_shows_a_scripts_lines_with_or_without_its_source() {
    let recording = shown(example(), Frames::Mixed);
    let annotation = ScriptAnnotation::new(&recording, "work").unwrap();
    let annotated = |source: Option<&str>| {
        let source = |_: &str| source.map(str::to_owned);
        let text = written(|out| annotation.write_text(out, Style::default(), false, source));
        let heading =
            "work in app.py\nprofile-1000: 65 samples, 65.00% of the profile, 40.00% self";
        assert!(text.starts_with(heading), "{text}");
        let table = text.split_once("\n\n").unwrap().1;
        table.split_once("Shares").unwrap().0.to_owned()
    };
    assert_eq!(
        annotated(Some("\ndef work():\n\ta()\n\tb('\x1b')\n")),
        r"  Self   Total  Line  Source
         9.23%     ?
                   1
                   2  def work():
46.15%  46.15%     3      a()
15.38%  38.46%     4      b('\x1b')
         6.15%     5
"
    );
    assert_eq!(
        annotated(None),
        "  Self   Total  Line
         9.23%     ?
46.15%  46.15%     3
15.38%  38.46%     4
         6.15%     5
"
    );
}

#[test]
fn functions_of_one_name_are_told_apart_by_their_files() {
    let recording = shown(example(), Frames::All);
    assert!(recording.means_script("main") && !recording.means_script("eval"));
    let error = ScriptAnnotation::new(&recording, "main").err().unwrap();
    assert!(
        error.to_string().ends_with("main (app.py), main (lib.py)"),
        "{error}"
    );
    assert!(ScriptAnnotation::new(&recording, "main (lib.py)").is_ok());
    let svg = export(&recording, Format::Svg);
    for part in [
        "main (lib.py) (4 samples",
        "main (100 samples",
        "</tspan> JavaScript",
    ] {
        assert!(svg.contains(part), "{part}");
    }
}

#[test]
fn a_packages_own_file_is_shown_with_its_folder() {
    let stacks = [
        (2, "main load@/lib/json/__init__.py:1 eval@python"),
        (1, "main load@/lib/yaml/__init__.py:1 eval@python"),
    ];
    let recording = shown(of_stacks(&stacks), Frames::Mixed);
    let report = Report::new(&recording, View::Flat(Grouping::Symbol), 0.0).unwrap();
    let text = written(|out| report.write_text(out, Style::default()));
    assert!(text.contains(" json/__init__.py") && text.contains(" yaml/__init__.py"));
}

#[test]
fn a_hidden_function_is_known_to_be_hidden() {
    let recording = shown(example(), Frames::All);
    for (frames, name, is_hidden) in [
        (Frames::Mixed, "eval", true),
        (Frames::Mixed, "Py_RunMain", true),
        (Frames::Mixed, "work", false),
        (Frames::Mixed, "deflate", false),
        (Frames::Native, "work", true),
        (Frames::Native, "main", false),
        (Frames::All, "eval", false),
    ] {
        assert_eq!(recording.would_hide(frames, name), is_hidden, "{name}");
    }
}

#[test]
fn info_names_runtimes_and_filter_keeps_them() {
    let (file, mut copy) = (example().finish(), Vec::new());
    profile::filter(&file, &Selectors::default(), &mut copy).unwrap();
    let recording = read(&copy);
    assert_eq!(
        export(&recording, Format::Jsonl),
        export(&read(&file), Format::Jsonl)
    );
    assert_eq!(
        info(&recording)["runtimes"],
        json!([
            {"name": "CPython 3.11.2", "language": "python", "module": "/usr/bin/python3.11"},
            {"name": "Node.js 18.19.0", "language": "javascript", "module": "/usr/bin/node"},
        ])
    );
    assert_eq!(info(&recording)["runtime_notes"], json!([NOTE]));
    let report = Report::new(&recording, View::Tree, 0.0).unwrap();
    for text in [
        written(|out| Info::new(&recording).write_text(out)),
        written(|out| report.write_text(out, Style::default())),
    ] {
        assert!(text.contains(r"Ruby 9 <b>\x1b[2J is not"), "{text}");
    }
}

#[test]
fn top_shows_mixed_frames() {
    let file = example().finish();
    let mut live = Live::start(&file[..], Duration::MAX).unwrap();
    while live.advance() {}
    let hottest = json!(live.recent()[0].functions[0]);
    assert_eq!(
        json!([hottest["symbol"], hottest["self_samples"]]),
        json!(["work", 40])
    );
}

#[test]
fn pprof_and_firefox_have_files_and_lines() {
    let recording = shown(example(), Frames::Mixed);
    let top = go_tool_pprof(&recording, "-top -lines -sample_index=samples");
    assert!(top.contains("30 30.00% work app.py:3"), "{top}");
    assert!(top.contains("<module> app.py:20"), "{top}");

    let profile = json(|out| Format::Firefox.write(&recording, out));
    let thread = &profile["threads"][0];
    let (frames, functions) = (&thread["frameTable"], &thread["funcTable"]);
    let at = |table: &Value, index: &Value| {
        table[usize::try_from(index.as_u64().unwrap()).unwrap()].clone()
    };
    let text =
        |column, function: &Value| at(&thread["stringArray"], &at(&functions[column], function));
    let frames_of = |name: &str| -> (Vec<_>, Vec<_>) {
        (frames["func"].as_array().unwrap().iter().enumerate())
            .filter(|(_, function)| text("name", function) == name)
            .map(|(frame, function)| {
                let category = at(&profile["meta"]["categories"], &frames["category"][frame]);
                let (file, is_js) = (text("fileName", function), at(&functions["isJS"], function));
                (
                    function,
                    json!([file, frames["line"][frame], category["name"], is_js]),
                )
            })
            .unzip()
    };
    assert_eq!(
        frames_of("tiny").1,
        [json!(["app.js", 1, "JavaScript", true])]
    );
    let (shared, lines) = frames_of("work");
    assert_eq!(
        lines[..2],
        [3, 4].map(|line| json!(["app.py", line, "Python", false]))
    );
    assert!(shared.iter().all(|function| *function == shared[0]));
}

#[test]
fn a_recording_without_scripts_is_compared_by_native_frames() {
    let mut sides = ["main eval@python", "main work@app.py:3 eval@python"]
        .map(|stack| [read(&of_stacks(&[(500, stack)]).finish())]);
    Recording::keep_comparable_frames(sides.each_mut().map(|it| &mut it[..]), Frames::Mixed);
    let comparison = Comparison::new(&sides[0][0], &sides[1][0], &CompareOptions::default());
    let comparison = json(|out| comparison.unwrap().write_json(out));
    assert_eq!(comparison["changed"], false);
    assert_eq!(
        comparison["warnings"],
        json!(["only one side has scripts' frames, so native frames are compared"])
    );
}

#[test]
fn the_gate_blames_a_script_and_holds_budgets_on_every_frame() {
    let sides = |frames| {
        [500, 1000].map(|count| {
            let stacks = [
                (1000, "main run@app.py:8 Job.clone@app.py:2 eval@python"),
                (
                    count,
                    "main run@app.py:9 parse@app.py:5 eval@python PyLong_Add@python",
                ),
            ];
            [shown(of_stacks(&stacks), frames)]
        })
    };
    let (mixed, all) = (sides(Frames::Mixed), sides(Frames::All));
    let budget = |symbol: &str| Budget {
        symbol: symbol.into(),
        percent: 60.0,
    };
    let mut rules = Rules::default();
    rules.budgets = ["PyLong_Add", "Job.clone", "run"].map(budget).into();
    rules.limits = vec![Limit {
        region: None,
        event: None,
        percent: 5.0,
    }];
    let [mixed, all] = [&mixed, &all].map(|sides| sides.each_ref().map(|it| &it[..]));
    let gate =
        Gate::check_with_budgets_on(mixed, all, &CompareOptions::default(), false, &rules).unwrap();
    let text = written(|out| gate.write_text(out, Style::default()));
    assert!(text.contains("in parse at app.py:5"), "{text}");
    let budgets = json(|out| gate.write_json(out))["budgets"].take();
    let shares: Vec<_> = (0..3).map(|at| &budgets[at]["new_percent"]).collect();
    assert_eq!(json!(shares), json!([50.0, 50.0, 100.0]));
}

#[test]
fn a_frame_stays_valid_after_the_writer_has_forgotten_its_names() {
    let mut builder = of_stacks(&[]);
    let mut frame = |name: &str| builder.recorder.stub_frame(name);
    let first = frame("first");
    (0..100_000).for_each(|number| _ = frame(&number.to_string()));
    let again = frame("first");
    builder.add_frames(1, &[first]).add_frames(1, &[again]);
    assert_eq!(
        export(&read(&builder.finish()), Format::Folded),
        "app;first 2\n"
    );
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn altered_records_of_scripts_break_no_view(
        edits in prop::collection::vec((any::<Index>(), prop_oneof![0..26u8, any::<u8>()]), 0..4),
    ) {
        let file = example().finish();
        let mut chunks = framing::chunks(&file).into_iter().map(|(records, _)| records);
        let (header, mut records) = (chunks.next().unwrap(), chunks.flatten().collect::<Vec<_>>());
        for (at, byte) in edits {
            *at.get_mut(&mut records) = byte;
        }
        every_view::of_recording(&framing::file(&[&header, &records]), &read(&file));
    }
}
