//! Processes and threads by name through their whole lives, marks, and the timeline.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::support::{Recording, Sample, Scratch, share};

/// A line of `export --format timeline`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Event {
    time_ns: u64,
    kind: String,
    pid: u32,
    tid: u32,
    name: String,
    text: String,
    argv: Vec<String>,
    status: Option<u8>,
    count: Option<u64>,
    parent_pid: u32,
    cpu: u32,
    next_tid: u32,
}

struct Timeline(Vec<Event>);

impl Timeline {
    fn of(scratch: &Scratch) -> Self {
        let lines = scratch
            .vmprof(&["export", "--format", "timeline"])
            .ok()
            .text();
        Self(
            lines
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect(),
        )
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Event> {
        self.0.iter().filter(move |event| event.kind == kind)
    }

    #[track_caller]
    fn named(&self, kind: &str, name: &str) -> &Event {
        self.all(kind)
            .find(|event| event.name == name)
            .unwrap_or_else(|| panic!("no {kind} of {name}"))
    }

    /// What happened to a process and its threads, in words.
    fn life(&self, pid: u32) -> Vec<String> {
        let steps = self
            .0
            .iter()
            .filter(|event| event.pid == pid && event.kind != "switch");
        let describe = |event: &Event| {
            let whose = if event.tid == pid { "" } else { "thread " };
            match (event.kind.as_str(), event.status) {
                ("fork", _) => format!("{whose}fork"),
                (kind, Some(status)) => format!("{whose}{kind} {status}"),
                (kind, None) => format!("{whose}{kind} {}", event.name),
            }
        };
        steps.map(describe).collect()
    }
}

/// The process and thread names on all samples inside `function`, of which there must be plenty.
#[track_caller]
fn names_in<'a>(recording: &'a Recording, function: &str) -> Vec<(&'a str, &'a str)> {
    let samples = recording.select(|sample| sample.has(function));
    assert!(
        samples.len() >= 50,
        "{} samples in {function}",
        samples.len()
    );
    let names = samples
        .iter()
        .map(|sample| (sample.process.as_str(), sample.thread.as_str()));
    names.collect::<BTreeSet<_>>().into_iter().collect()
}

fn is_working(sample: &Sample) -> bool {
    sample.passes_through(&["spin", "work", "main"]) && sample.is_complete()
}

#[test]
fn names_marks_and_switches_agree_with_the_samples() {
    let scratch = Scratch::new();
    scratch.compile("lives.c", "lives", &[]);
    scratch.sh("for name in executed marked contained hidden; do ln lives $name; done");
    let script = r#"
        ./lives rename
        bash -c 'for ((i = 0; i < 1600; i++)); do :; done; exec ./executed work 0.04 5'
        ./lives exec-in-thread /bin/sleep 0.1
        vmprof-mark begin the region; ./marked work 0.04; echo 'end the region --count 4' > /dev/vmprof-mark
        vmprof-mark pause; ./hidden work 0.04; vmprof-mark resume
        unshare --pid --fork --mount-proc ./contained work 0.04
        name=$(printf 'a b;"\033[1m\377'); cp lives "$name"; "./$name" work 0.02
        vmprof-mark note "$name"; printf 'note no line end' > /dev/vmprof-mark"#;
    let (_, recording) =
        scratch.record_densely(&["--vcpus", "2", "--switches", "-U", "sh", "-c", script]);
    let timeline = Timeline::of(&scratch);

    assert_eq!(timeline.named("existing", "kthreadd").pid, 2);
    assert_eq!(timeline.named("existing", "ksoftirqd/1").parent_pid, 2);
    assert_eq!(names_in(&recording, "before_rename"), [("lives", "first")]);
    assert_eq!(names_in(&recording, "after_rename"), [("lives", "second")]);
    let renamed = timeline.named("exec", "lives");
    assert_eq!(renamed.argv, ["./lives", "rename"]);
    let life = [
        "fork",
        "exec lives",
        "thread fork",
        "thread rename first",
        "thread rename second",
        "thread exit 0",
        "exit 0",
    ];
    assert_eq!(timeline.life(renamed.pid), life);

    let shell = timeline.named("exec", "bash").pid;
    assert_eq!(
        timeline.life(shell),
        ["fork", "exec bash", "exec executed", "exit 5"]
    );
    assert_eq!(
        names_in(&recording, "execute_command_internal"),
        [("bash", "bash")]
    );
    let after_exec = recording.select(|sample| sample.pid == shell && sample.has("spin"));
    assert_eq!(
        share(&after_exec, 50, |sample| sample.process == "executed"),
        100.0
    );
    let life = [
        "fork",
        "exec lives",
        "thread fork",
        "thread exit 0",
        "exec sleep",
        "exit 0",
    ];
    assert_eq!(timeline.life(timeline.named("exec", "sleep").pid), life);

    let contained = timeline.named("exec", "contained").pid;
    assert!(contained > 1);
    assert_eq!(
        share(&recording.of_process("contained"), 50, |sample| sample.pid
            == contained),
        100.0
    );

    // Marks and samples share a clock.
    let region =
        timeline.named("begin", "the region").time_ns..timeline.named("end", "the region").time_ns;
    assert_eq!(timeline.named("end", "the region").count, Some(4));
    let marked = recording.select(|sample| sample.process == "marked" && sample.has("spin"));
    assert_eq!(
        share(&marked, 50, |sample| region.contains(&sample.time_ns)),
        100.0
    );
    scratch
        .vmprof(&[
            "filter",
            "--region",
            "the region",
            "vmprof.data",
            "region.data",
        ])
        .ok();
    let in_region = scratch.read("region.data");
    assert_eq!(names_in(&in_region, "spin"), [("marked", "marked")]);
    assert!(recording.of_process("hidden").is_empty());
    assert_eq!(
        timeline.named("exec", "hidden").argv,
        ["./hidden", "work", "0.04"]
    );

    // So do switches: the last one on a vCPU before a sample is to the thread that was sampled.
    let switches: Vec<_> = timeline.all("switch").collect();
    let was_switched_to = |sample: &Sample| {
        let earlier =
            &switches[..switches.partition_point(|switch| switch.time_ns <= sample.time_ns)];
        earlier
            .iter()
            .rfind(|switch| switch.cpu == sample.cpu)
            .is_some_and(|switch| switch.next_tid == sample.tid)
    };
    let agreeing = share(
        &recording.select(|sample| sample.has("spin")),
        500,
        was_switched_to,
    );
    assert!(agreeing >= 95.0, "{agreeing}");

    let strange = "a b;\"\x1b[1m\u{fffd}";
    assert_eq!(
        timeline
            .all("note")
            .map(|note| note.text.as_str())
            .collect::<Vec<_>>(),
        [strange, "no line end"]
    );
    assert_eq!(timeline.life(timeline.named("exec", strange).pid).len(), 3);
    for view in [
        &["report", "--by", "process"][..],
        &["export", "--format", "folded"],
    ] {
        let text = scratch.vmprof(view).ok().text();
        assert!(text.contains("a b") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn short_processes_reused_pids_lost_events_and_contained_jits_keep_their_identity() {
    const PROCESSES: usize = 200;
    let scratch = Scratch::new();
    scratch.compile("lives.c", "lives", &["-static"]);
    scratch.sh(&format!(
        "for name in $(seq -f p%g {PROCESSES}) early late; do ln lives $name; done"
    ));
    let script = format!(
        r#"
        for name in $(seq -f p%g {PROCESSES}); do ./$name work 0.002; done
        for name in early late; do echo 9999 > /proc/sys/kernel/ns_last_pid; ./$name generate "made by $name"; done
        unshare --pid --fork ./lives generate 'made in a pid namespace'
        cp lives /var/tmp; unshare --pid --fork --mount sh -c \
            'mount -t tmpfs own /tmp; exec /var/tmp/lives generate "made in a container"'
        echo -1 > /proc/sys/kernel/sched_rt_runtime_us; ./lives flood"#
    );
    let (_, recording) = scratch.record_densely(&["--kernel", "6.1", "-U", "sh", "-ec", &script]);
    let timeline = Timeline::of(&scratch);

    let identified = (1..=PROCESSES).filter(|number| {
        let name = format!("p{number}");
        let exec = timeline.named("exec", &name);
        assert_eq!(exec.argv, [&format!("./{name}"), "work", "0.002"]);
        let spinning = recording.select(|sample| sample.pid == exec.pid && sample.has("spin"));
        !spinning.is_empty()
            && spinning
                .iter()
                .all(|sample| sample.process == name && is_working(sample))
    });
    let identified = identified.count();
    assert!(identified >= PROCESSES * 95 / 100, "{identified}");

    assert_eq!(
        timeline.life(10_000),
        [
            "fork",
            "exec early",
            "exit 0",
            "fork",
            "exec late",
            "exit 0"
        ]
    );
    assert_eq!(names_in(&recording, "made by early"), [("early", "early")]);
    assert_eq!(names_in(&recording, "made by late"), [("late", "late")]);
    for function in ["made in a pid namespace", "made in a container"] {
        let generated = recording.select(|sample| sample.has(function) && sample.has("spin"));
        assert!(
            share(&generated, 50, |sample| sample
                .passes_through(&["work", function, "main"]))
                >= 99.0
        );
    }

    // Each of the flood's renames is either on the timeline or counted, and its last name is found.
    let lost: u64 = timeline.all("lost").filter_map(|event| event.count).sum();
    let kept = timeline
        .all("rename")
        .filter(|event| event.name.ends_with("flood"))
        .count() as u64;
    assert!(
        lost > 0 && (30_001..30_100).contains(&(lost + kept)),
        "{lost} lost, {kept} kept"
    );
    let flood = timeline.named("existing", "after-flood");
    assert_eq!(flood.argv, ["./lives", "flood"]);
    assert_eq!(timeline.life(flood.pid).last().unwrap(), "exit 0");
}

#[test]
fn marks_keep_their_order_and_their_bounds_and_a_lone_one_is_reported() {
    let scratch = Scratch::new();
    scratch.compile("many_marks.c", "many_marks", &[]);
    let (ran, _) = scratch.record(&["--vcpus", "2", "./many_marks"]);
    let timeline = Timeline::of(&scratch);

    let times = |kind| {
        let short = timeline.all(kind).filter(|mark| mark.name == "short");
        short.map(|mark| i128::from(mark.time_ns))
    };
    let lengths: Vec<_> = (times("begin")
        .zip(times("end"))
        .map(|(begin, end)| end - begin))
    .collect();
    assert_eq!(lengths.len(), 20_000);
    assert_eq!(lengths.iter().find(|it| !(999..=1001).contains(*it)), None);

    let bare = timeline.named("end", "bare").time_ns - timeline.named("begin", "bare").time_ns;
    assert!((50_000_000..500_000_000).contains(&bare), "{bare}");
    for part in ["has 1 `begin` with no `end`", "starting with \"lonely\""] {
        assert!(ran.stderr.contains(part), "{}", ran.stderr);
    }
}
