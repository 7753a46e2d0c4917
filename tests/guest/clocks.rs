//! The emulated host's two clocks.

use std::time::{Duration, Instant};

use crate::support::callgrind::{self, ByModule};
use crate::support::{Scratch, under_load};

fn agrees_with_callgrind(scratch: &Scratch, process: &str, command: &[&str]) {
    let truth = ByModule::by_callgrind(scratch, command);
    let options = ["--host", "emulated", "-U", "--"];
    let (_, recording) = scratch.record_densely(&[&options, command].concat());
    assert_eq!(recording.info["clock"], "instructions");
    let found = ByModule::by_vmprof(&recording, process);
    let (points, ratio) = (found.points_from(&truth), found.total() / truth.total());
    let timer = callgrind::in_timer_interrupts(&recording);
    let missed = callgrind::missed(&recording);
    println!("{points:.2} points, {ratio:.3} times, {timer:.2}% timer, {missed:.2}% missed");
    // Each workload is long enough that three points are four standard deviations.
    assert!(points <= 3.0 && (0.95..1.05).contains(&ratio));
    assert!(timer < 2.0 && missed < 1.0);
}

#[test]
#[ignore = "it holds up every other test; `make test-full` runs it"]
fn python_agrees_with_callgrind_on_an_overloaded_host() {
    let program = callgrind::repeated_medley(4);
    under_load(|| agrees_with_callgrind(&Scratch::new(), "python3", &["python3", "-c", &program]));
}

#[test]
#[ignore = "it holds up every other test; `make test-full` runs it"]
fn c_agrees_with_callgrind_on_an_overloaded_host() {
    under_load(c_agrees_with_callgrind);
}

#[test]
fn c_agrees_with_callgrind() {
    let scratch = Scratch::new();
    scratch.compile("libraries.c", "libraries", &["-lm"]);
    agrees_with_callgrind(&scratch, "libraries", &["./libraries", "30"]);
}

#[test]
fn a_sleep_is_not_skipped_and_make_trusts_the_dates_of_what_the_guest_wrote() {
    let scratch = Scratch::new();
    scratch.write("Makefile", "copy: original\n\tcp original copy\n");
    // By the second make, the guest's clock is far behind the host's.
    let script = "exec 2>&1; echo 1 >original; make; sleep 3; echo 2 >original; make; make";
    let started = Instant::now();
    let ran = scratch.vmprof(&[
        "run", "--host", "emulated", "--rw", ".", "sh", "-ec", script,
    ]);
    assert!(started.elapsed() >= Duration::from_secs(3));
    assert_eq!(
        ran.ok().text(),
        "cp original copy\ncp original copy\nmake: 'copy' is up to date.\n"
    );
}

#[test]
fn the_wall_clock_says_when_it_missed_ticks_and_is_not_compared_with_the_other() {
    let scratch = Scratch::new();
    let record = |clock: &str| {
        let (output, limit) = (
            format!("{clock}.data"),
            "/proc/sys/kernel/perf_event_max_sample_rate",
        );
        let options = [
            "record", "--host", "emulated", "--clock", clock, "-F", "5000",
        ];
        scratch
            .vmprof(&[&options[..], &["-o", &output, "cat", limit]].concat())
            .ok()
    };
    // QEMU takes longer over a sample than the 200 µs between two ticks.
    let (wall, counted) = (record("wall"), record("instructions"));
    let warning = "% of its ticks";
    assert!(wall.stderr.contains(warning), "{}", wall.stderr);
    assert!(!counted.stderr.contains(warning), "{}", counted.stderr);
    assert_eq!([wall.text(), counted.text()], ["1000\n", "100000\n"]);
    let info = scratch.read("wall.data").info;
    assert_eq!([&info["host"], &info["clock"]], ["emulated", "wall"]);
    let report = scratch.vmprof(&["report", "-i", "wall.data"]).ok();
    assert!(report.text().contains(warning));

    let diff = scratch.vmprof(&["diff", "wall.data", "instructions.data"]);
    assert!(diff.with_status(1).stderr.contains("clock"));
}
