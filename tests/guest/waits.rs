//! `--wall` and `--wakeups`, on programs whose waits are known.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{KERNELS, Recording, Sample, Scratch, Waker, share};

const MOST_POINTS_APART: f64 = 5.0;

const DISK: [&str; 3] = ["--disk", "disk.img,mount=/data", "--workload"];

fn with_waits() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("waits.c", "waits", &[]);
    scratch.sh("mkfs.ext4 -q disk.img 32M");
    scratch
}

/// Records `waits SECONDS SCENE...`, and holds each thread's split to what the guest's kernel says.
fn record_scenes(options: &[&str], scenes: &[&str]) -> (Scratch, Recording) {
    let scratch = with_waits();
    let wall = ["--deterministic", "--wall", "--wakeups"];
    let (ran, recording) = scratch.record_densely(&[&wall, options, &["./waits"], scenes].concat());

    // Threads of one name are taken together.
    let (text, mut apart) = (ran.text(), BTreeMap::<(&str, &str), Vec<f64>>::new());
    let report = scratch.vmprof(&["report", "--json"]).ok().stdout;
    let report: Value = serde_json::from_slice(&report).unwrap();
    for line in text.lines() {
        let [name, state, percent] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let seen = apart.entry((name, state)).or_default();
        let threads = report["events"][0]["threads"].as_array().unwrap().iter();
        let thread = threads.filter(|it| it["thread"] == name).nth(seen.len());
        let found = thread.expect(name)["state_percent"][state].as_f64();
        seen.push(found.unwrap_or(0.0) - percent.parse::<f64>().unwrap());
    }
    println!("points apart: {apart:.1?}");
    assert!(!apart.is_empty());
    for (part, points) in apart {
        let mean = points.iter().sum::<f64>() / points.len() as f64;
        assert!(mean.abs() < MOST_POINTS_APART, "{part:?}: {mean:.1}");
    }
    (scratch, recording)
}

fn waiting<'a>(recording: &'a Recording, thread: &str, wait: &str) -> Vec<&'a Sample> {
    recording.select(|it| it.thread == thread && it.wait.as_deref() == Some(wait))
}

#[test]
fn locks_pipes_sockets_and_timers_have_their_time_object_and_waker() {
    let (scratch, recording) = record_scenes(&[], &["2", "mutex", "pipe", "socket"]);
    #[rustfmt::skip]
    let known = [
        ("locker", "futex", "futex", "big_lock", "holder", "hold_lock"),
        ("pipe-reader", "pipe", "read", "pipe:[", "pipe-writer", "feed_pipe"),
        ("socket-reader", "socket", "recvfrom", "tcp 127.0.0.1:7070 -> 127.0.0.1:", "socket-writer", "feed_socket"),
        ("holder", "timer", "clock_nanosleep", "", "[interrupt]", "hrtimer_wakeup"),
    ];
    for (thread, wait, call, object, waker, waking) in known {
        let samples = waiting(&recording, thread, wait);
        let is_described = |it: &Sample| {
            it.syscall.as_deref() == Some(call)
                && it.object.as_deref().unwrap_or_default().starts_with(object)
                && it.is_complete()
                && it.has("play")
        };
        assert_eq!(share(&samples, 100, is_described), 100.0, "{wait}");
        let is_woken = |it: &Sample| {
            (it.waker.as_ref())
                .is_some_and(|it| it.thread == waker && it.has(waking) && it.end == "complete")
        };
        assert!(share(&samples, 100, is_woken) > 98.0, "{wait}");
    }
    let interrupts = recording.samples.iter().filter_map(|it| it.waker.as_ref());
    for waker in interrupts.filter(|it| it.thread == "[interrupt]") {
        assert!((waker.pid, waker.tid) == (0, 0) && waker.frames.iter().all(|it| it.kernel));
    }

    let text = |arguments: &[&str]| scratch.vmprof(arguments).ok().text();
    let report = text(&["report", "-T", "locker"]);
    let (threads, functions) = report.split_once("  Self ").unwrap();
    assert!(
        threads.contains("running") && threads.contains("futex"),
        "{report}"
    );
    let first = Vec::from_iter(functions.lines().skip(1).take(2)).concat();
    assert!(
        first.contains("take_lock") && first.contains("rest"),
        "{report}"
    );
    let wakers = text(&["report", "--by", "waker", "-T", "locker"]);
    assert!(wakers.contains("holder: hold_lock ← play"), "{wakers}");
    let folded = text(&["export", "--format", "folded", "-T", "locker"]);
    let joined = |line: &str| {
        let (waiter, waker) = line.split_once(";[woken by];try_to_wake_up_[k];")?;
        (waiter.contains(";take_lock;") && waker.contains(";hold_lock;play;")).then_some(())
    };
    assert!(folded.lines().any(|it| joined(it).is_some()), "{folded}");
}

#[test]
fn an_fsync_waits_for_its_file_and_the_journal_or_the_disk_ends_that() {
    let arguments = [
        &DISK[..],
        &["--wall", "--wakeups", "./waits", "0.3", "disk"],
    ]
    .concat();
    let (_, recording) = with_waits().record_densely(&arguments);
    let by_disk = |it: &Waker| it.thread.starts_with("jbd2") || it.has("blk_mq_end_request");
    let is_right = |it: &Sample| {
        (it.syscall.as_deref(), it.object.as_deref()) == (Some("fsync"), Some("/data/log"))
            && it.waker.as_ref().is_some_and(by_disk)
    };
    assert!(share(&waiting(&recording, "committer", "disk"), 15, is_right) > 90.0);
}

#[test]
#[ignore = "enough commits take a minute; `make test-full` runs this"]
fn the_time_of_fsync_is_its_share() {
    record_scenes(&DISK, &["4", "disk"]);
}

/// A sweep that waited for the vCPU to halt would never see it run.
#[test]
fn short_naps_between_short_runs_are_not_taken_for_one_sleep() {
    record_scenes(&["--workload"], &["4", "timer"]);
}

#[test]
fn more_threads_than_vcpus_wait_in_the_run_queue() {
    let (_, recording) = record_scenes(&["--vcpus", "2"], &["0.3", "crowd"]);
    let queued = waiting(&recording, "spinner", "run-queue");
    assert!(share(&queued, 50, |it| it.has("play") && it.waker.is_none()) > 90.0);
}

#[test]
fn every_other_kind_of_wait_is_told_on_each_kernel() {
    let scratch = Scratch::new();
    scratch.compile("sleepers.c", "sleepers", &[]);
    #[rustfmt::skip]
    let known = [
        ("in_accept", "socket", Some("accept"), Some("unix /tmp/door")),
        ("in_poll", "poll", Some("poll"), Some("/tmp/fifo")),
        ("in_epoll", "poll", Some("epoll_wait"), None),
        ("in_fault", "page-fault", None, None),
        ("in_flock", "kernel-lock", Some("flock"), Some("/tmp/lock")),
        ("in_pause32", "other", Some("pause"), None),
        ("in_select", "timer", Some("pselect6"), None),
        ("in_timerfd", "timer", Some("read"), Some("[timerfd]")),
        ("in_eventfd", "other", Some("read"), Some("[eventfd]")),
        ("in_futex", "futex", Some("futex"), Some("state+0x8")),
        ("in_stop", "stopped", Some("tgkill"), None),
        ("in_wait", "child", Some("wait4"), None),
    ];
    for kernel in KERNELS {
        let (_, recording) = scratch.record(&["--kernel", kernel, "--wall", "./sleepers"]);
        for (thread, wait, call, object) in known {
            let asleep = recording.select(|it| it.thread == thread && it.mode == "sleeping");
            let middle = asleep[asleep.len() / 2];
            let found = [&middle.wait, &middle.syscall, &middle.object].map(Option::as_deref);
            assert_eq!(found, [Some(wait), call, object], "{thread} on {kernel}");
        }
    }
}
