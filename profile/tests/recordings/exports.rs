//! Each export, read by a tool that was written by others.

use inferno::collapse::{Collapse, perf};
use inferno::flamegraph::{Options, from_lines};
use profile::{Format, Header, Host, Mode, TaskChange, TaskEvent, TaskId};
use serde_json::{Value, json};

use crate::builder::{Builder, MS, header, read};
use crate::{MARKUP, example, export, go_tool_pprof, json_lines, written};

fn total(folded: &str) -> u64 {
    folded
        .lines()
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap())
        .sum()
}

#[test]
fn jsonl_has_the_documented_fields_and_exact_names() {
    let samples = json_lines(&read(&example().finish()), Format::Jsonl);
    let frame = |symbol, module, address, kernel| json!({"symbol": symbol, "module": module, "address": address, "kernel": kernel, "inlined": false, "file": null, "line": null, "language": null});
    let expected = json!({
        "time_ns": 55 * MS, "cpu": 1, "pid": 10, "tid": 11, "process": "app", "thread": "worker 1", "event": "profile-1000",
        "weight": MS, "mode": "kernel", "irqs_off": true, "late_ns": 0, "end": "complete",
            "syscall": null, "wait": null, "object": null, "address": null, "cgroup": null, "waker": null,
        "frames": [
            frame("sys_write", "[kernel]", "0xffffffff81001502", true),
            frame("flush", "/opt/my app/bin", "0x555500001602", false),
            frame("start", "/opt/my app/bin", "0x555500001702", false),
        ],
    });
    assert_eq!(samples[55], expected);
    assert_eq!(samples[60]["process"], "a;b \"\x1b[2J\u{fffd}\n");
}

#[test]
fn folded_names_cannot_be_taken_for_syntax() {
    let recording = read(&example().finish());
    let folded = export(&recording, Format::Folded);
    assert_eq!(total(&folded), 100);
    for line in [
        "worker_1;start;flush;sys_write_[k];sys_copy_[k] 15",
        "_# a:b 7\\x1b[2J\u{fffd}\\x0a;main;semi:colon\\x1b[0m_12 15",
    ] {
        assert!(
            folded.lines().any(|found| found == line),
            "{line} is not in\n{folded}"
        );
    }
    let infernos = written(|out| {
        from_lines(&mut Options::default(), folded.lines(), out).map_err(std::io::Error::other)
    });
    for svg in [infernos, export(&recording, Format::Svg)] {
        assert!(svg.contains("all (100 samples, 100%)") && !svg.contains("<img"));
    }
}

#[test]
fn a_wall_recording_folds_to_microseconds() {
    let mut builder = Builder::new(&Header {
        wall: true,
        ..header(Host::Kvm)
    });
    builder.add(25, &["work"]);
    (builder.next.mode, builder.next.weight) = (Mode::Sleeping, 25 * MS);
    builder.add(3, &["sys_sleep"]);
    assert_eq!(
        export(&read(&builder.finish()), Format::Folded),
        "app;sys_sleep_[k] 75000\napp;work 25000\n"
    );
}

#[test]
fn infernos_collapser_reads_perf_script() {
    let mut builder = example();
    builder.add(1, &[]);
    let script = export(&read(&builder.finish()), Format::PerfScript);
    let mut options = perf::Options::default();
    (options.annotate_kernel, options.include_tid) = (true, true);
    let mut folded = Vec::new();
    perf::Folder::from(options)
        .collapse(script.as_bytes(), &mut folded)
        .unwrap();
    let folded = String::from_utf8(folded).unwrap();
    assert_eq!(total(&folded), 101 * MS, "{folded}");
    assert!(
        folded.contains("worker_1-10/11;start;flush;sys_write_[k];sys_copy_[k] 15000000"),
        "{folded}"
    );
}

#[test]
fn go_reads_pprof_with_its_units_and_labels() {
    let mut builder = example();
    (builder.next.event, builder.next.weight) = (1, 1234);
    builder.add(2, &["counted"]);
    let recording = read(&builder.finish());
    for (options, expected) in [
        (
            "-top -sample_index=cpu",
            &[
                "Type: cpu",
                "100% of 100ms total",
                "45ms 45.00% 45.00% 45ms 45.00% leaf",
                "10ms 10.00% walk",
            ][..],
        ),
        (
            "-top",
            &[
                "Type: emulated_instructions",
                "100% of 100000000 total",
                "45000000 45.00% leaf",
            ],
        ),
        ("-top -sample_index=samples", &["of 102 total"]),
        ("-top -sample_index=cycles", &["2468 100% counted"]),
        (
            "-tags -sample_index=cpu",
            &[
                "40.0ms (40.00%): 0",
                "20.0ms (20.00%): kernel",
                "60.0ms (60.00%): app",
                "20.0ms (20.00%): worker 1",
            ],
        ),
    ] {
        let output = go_tool_pprof(&recording, options);
        assert!(
            expected.iter().all(|part| output.contains(part)),
            "{options}: {output}"
        );
    }
}

#[test]
fn pprof_names_the_program_though_the_kernel_was_sampled_first() {
    let mut builder = Builder::new(&header(Host::Kvm));
    builder.next.mode = Mode::Kernel;
    builder.add(5, &["sys_write"]);
    builder.next.mode = Mode::User;
    builder.add(1, &["work"]);
    let output = go_tool_pprof(&read(&builder.finish()), "-top");
    assert!(output.starts_with("File: bin "), "{output}");
}

#[test]
fn firefox_gets_threads_lifetimes_categories_and_marks() {
    let mut builder = example();
    let task = TaskId { pid: 10, tid: 11 };
    let fork = TaskChange::Fork {
        parent: task,
        name: b"app".into(),
    };
    for (time_ns, change) in [
        (5038 * MS, fork),
        (5062 * MS, TaskChange::Exit { status: Some(0) }),
    ] {
        builder.recorder.task_event(TaskEvent {
            time_ns,
            task,
            change,
        });
    }
    let profile: Value =
        serde_json::from_str(&export(&read(&builder.finish()), Format::Firefox)).unwrap();
    let threads = profile["threads"].as_array().unwrap();
    assert_eq!(
        threads
            .iter()
            .map(|thread| thread["samples"]["length"].as_u64().unwrap())
            .sum::<u64>(),
        100
    );

    let named = |name| {
        threads
            .iter()
            .find(|thread| thread["name"] == name)
            .unwrap()
    };
    let worker = named("worker 1");
    assert_eq!(
        (&worker["registerTime"], &worker["unregisterTime"]),
        (&json!(38.0), &json!(62.0))
    );
    let categories = worker["frameTable"]["category"].as_array().unwrap().iter();
    let categories: Vec<_> =
        categories
            .map(|index| {
                &profile["meta"]["categories"][index.to_string().parse::<usize>().unwrap()]["name"]
            })
            .collect();
    assert_eq!(categories, ["User", "User", "Kernel", "Kernel"]);
    let marks = named("vmprof marks");
    assert_eq!(marks["markers"]["endTime"][0], 60.0);
    assert!(
        marks["stringArray"]
            .as_array()
            .unwrap()
            .contains(&json!(MARKUP))
    );
}

#[test]
fn no_samples_export_as_valid_empty_profiles() {
    let recording = read(&Builder::new(&header(Host::Kvm)).finish());
    for format in [
        Format::Jsonl,
        Format::Timeline,
        Format::Folded,
        Format::PerfScript,
    ] {
        assert_eq!(export(&recording, format), "");
    }
    assert!(export(&recording, Format::Svg).contains("No samples"));
    assert!(go_tool_pprof(&recording, "-top").contains("of 0 total"));
    let firefox: Value = serde_json::from_str(&export(&recording, Format::Firefox)).unwrap();
    assert_eq!(firefox["threads"][0]["samples"]["length"], 0);
}
