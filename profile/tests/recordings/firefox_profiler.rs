//! The `firefox` export, loaded and added up by the Firefox Profiler's own code.

use std::collections::BTreeMap;

use profile::{Format, Frames, Header, Host, Mode, Recording};
use profile_harness::process::Process;
use profile_harness::scripts;
use runtimes_harness::installed;
use serde_json::Value;

use crate::builder::{Builder, MS, header, read};
use crate::{example, export, node_module, reported, sh};

/// What `profiler-cli` answers about an export.
fn ask_profiler(json: &str, question: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let (folder, node) = (folder.path(), installed::node().join("node"));
    std::fs::write(folder.join("profile.json"), json).unwrap();
    let profiler = format!(
        "PROFILER_CLI_SESSION_DIR=\"$PWD\" PROFILER_CLI_NO_SYMBOLICATE=1 '{}' '{}'",
        node.display(),
        node_module("@firefox-devtools/profiler-cli/dist/profiler-cli.js"),
    );
    // Its `load` gives the daemon half a second to start, which a busy machine overruns.
    let start = format!("{profiler} --daemon \"$PWD/profile.json\" --session test");
    let mut daemon = Process::start(folder, ["sh", "-c", &start]);
    daemon.wait_for(|_| {
        let log = std::fs::read_to_string(folder.join("test.log")).ok()?;
        assert!(!log.contains("Failed to load profile"), "{log}");
        log.contains("Profile loaded successfully").then_some(())
    });
    serde_json::from_str(&sh(folder, &format!("{profiler} {question} --json"))).unwrap()
}

/// By name, each function's self and total over all threads, in units of `each`.
fn profilers_figures(recording: &Recording, each: u64) -> BTreeMap<String, [u64; 2]> {
    let json = export(recording, Format::Firefox);
    let profile: Value = serde_json::from_str(&json).unwrap();
    let threads = (0..profile["threads"].as_array().unwrap().len()).map(|it| format!("t-{it}"));
    let question = format!(
        "thread functions --include-idle --limit 1000 --thread {}",
        threads.collect::<Vec<_>>().join(","),
    );
    let found = ask_profiler(&json, &question);
    let mut figures = BTreeMap::<_, [u64; 2]>::new();
    for function in found["functions"].as_array().unwrap() {
        let sums = figures
            .entry(function["name"].as_str().unwrap().to_owned())
            .or_default();
        for (sum, field) in sums.iter_mut().zip(["selfSamples", "totalSamples"]) {
            *sum += function[field].as_u64().unwrap() * each;
        }
    }
    figures
}

#[test]
fn its_totals_are_the_reports() {
    let threads = read(&example().finish());
    assert_eq!(
        profilers_figures(&threads, 1),
        reported(&threads, "samples")
    );

    let mut scripts = read(&scripts::example().finish());
    scripts.keep_frames(Frames::Mixed);
    let [mut theirs, mut ours] = [
        profilers_figures(&scripts, 1),
        reported(&scripts, "samples"),
    ];
    // Three functions have this name.
    assert_eq!(theirs.remove("main"), Some([4, 100 + 65 + 4]));
    ours.remove("main");
    assert_eq!(theirs, ours);
}

#[test]
fn sleep_and_a_changing_period_keep_their_weights() {
    let mut builder = Builder::new(&Header {
        wall: true,
        ..header(Host::Kvm)
    });
    builder.add(25, &["main", "work"]);
    (builder.next.mode, builder.next.weight) = (Mode::Sleeping, 20 * MS);
    builder.add(3, &["main", "sys_sleep"]);
    let wall = read(&builder.finish());
    assert_eq!(profilers_figures(&wall, MS), reported(&wall, "weight"));

    let mut builder = Builder::new(&header(Host::Kvm));
    for (period, leaf) in [(1000, "early"), (9000, "late")] {
        (builder.next.event, builder.next.weight) = (1, period);
        builder.add(10, &["main", leaf]);
    }
    let counter = read(&builder.finish());
    assert_eq!(profilers_figures(&counter, 1), reported(&counter, "weight"));
}
