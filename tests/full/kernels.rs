//! Kernels beyond the two that `make test` boots.

use crate::support::foreign::small_kernel;
use crate::support::{Sample, Scratch, share};

/// Profiles system calls, context switches and interrupts on `kernel`, and returns its release.
fn check_kernel(kernel: &str, options: &[&str]) -> String {
    let scratch = Scratch::new();
    scratch.compile("stacks/ping_pong.c", "ping_pong", &[]);
    // The copy is known only to the guest, and the overlay that holds it is a module.
    let script = "./ping_pong 1; cp ping_pong copy; ./copy 0.3; timeout 0.2 find /usr/include -size +1G || true";
    let (ran, recording) = scratch
        .record_densely(&[&["-U", "--kernel", kernel], options, &["sh", "-ec", script]].concat());
    for complaint in [" are lost", " is lost", "gets no PMU"] {
        assert!(!ran.stderr.contains(complaint), "{}", ran.stderr);
    }

    let all = recording.select(|_| true);
    let complete = share(&all, 3000, Sample::is_complete);
    println!(
        "{}: {complete:.2}% of {} stacks are complete",
        recording.info["kernel"],
        all.len()
    );
    assert!(complete >= 99.0);
    for process in ["ping_pong", "copy"] {
        let switching = recording.select(|sample| {
            sample.process == process && sample.has("exchange") && sample.has("schedule")
        });
        let whole = share(&switching, 50, |sample| {
            sample.passes_through(&[
                "schedule",
                "entry_SYSCALL_64_after_hwframe",
                "exchange",
                "main",
            ]) || sample.has("irqentry_exit")
                || sample.has("irqentry_exit_to_user_mode")
        });
        assert!(whole >= 99.0, "{process}: {whole}");
    }
    let across_an_interrupt = ["asm_sysvec_apic_timer_interrupt", "do_syscall_64", "main"];
    assert!(
        all.iter()
            .any(|sample| sample.passes_through(&across_an_interrupt))
    );
    assert!(all.iter().any(|sample| {
        sample
            .frames
            .iter()
            .any(|frame| frame.module == "[overlay]")
            && sample.is_complete()
            && sample.process == "find"
    }));
    check_waits_and_events(&scratch, &[&["--kernel", kernel], options].concat());
    recording.info["kernel"].to_string()
}

fn check_waits_and_events(scratch: &Scratch, guest: &[&str]) {
    scratch.compile("kernel_work.c", "kernel_work", &[]);
    let events = "profile-997,page-faults,context-switches,syscalls:getppid,probe:ksys_write";
    let script =
        "for work in faults calls pipes; do ./kernel_work $work 100; done; sleep 0.2 | cat";
    let options = ["--wall", "--wakeups", "-e", events, "sh", "-ec", script];
    let (_, recording) = scratch.record(&[guest, &options].concat());
    for (event, leaf) in [
        ("page-faults", "fault"),
        ("syscalls:getppid", "call"),
        ("probe:ksys_write", "exchange"),
    ] {
        let found =
            recording.select(|it| it.event == event && it.passes_through(&[leaf, "often", "main"]));
        assert_eq!(found.len(), 300, "{event}");
    }
    let switches = recording.select(|it| it.event == "context-switches" && it.has("exchange"));
    assert_eq!(share(&switches, 300, Sample::is_complete), 100.0);
    let reading = recording.select(|it| it.process == "cat" && it.wait.as_deref() == Some("pipe"));
    let by_sleep = |it: &Sample| it.waker.as_ref().is_some_and(|it| it.thread == "sleep");
    assert_eq!(share(&reading, 5, by_sleep), 100.0);
}

#[test]
fn a_frame_pointer_kernel_given_as_a_build_tree() {
    let tree = small_kernel("frame-pointer");
    let config = std::fs::read_to_string(tree.join(".config")).unwrap();
    assert!(config.contains("CONFIG_UNWINDER_FRAME_POINTER=y"));
    let tree = tree.to_str().unwrap();
    check_kernel(tree, &["--modules", tree]);
}

#[test]
fn the_newest_kernel_in_backports() {
    let release = check_kernel("backports", &["--kaslr", "--vcpus", "2"]);
    assert!(!release.contains("6.12."), "{release}");
}

#[test]
fn debians_5_10() {
    check_kernel("5.10", &["--kaslr"]);
}

#[test]
fn a_kernel_without_btf_or_kallsyms_all_takes_its_types_from_dwarf_or_a_file() {
    let (scratch, tree) = (Scratch::new(), small_kernel("microvm"));
    scratch.compile("split.c", "split", &[]);
    scratch.sh(&format!(
        "cp {0}/arch/x86/boot/bzImage .; pahole --btf_encode_detached types.btf {0}/vmlinux",
        tree.display()
    ));
    let record = |options: &[&str]| {
        scratch.record_densely(&[options, &["-U", "./split", "0.1", "0.1"]].concat())
    };
    let tree = tree.to_str().unwrap();
    for options in [
        &["--kernel", tree][..],
        &["--kernel", "bzImage", "--btf", "types.btf"],
    ] {
        let (ran, recording) = record(options);
        assert!(!ran.stderr.contains("are lost"), "{}", ran.stderr);
        let samples = recording.of_process("split");
        assert!(share(&samples, 800, Sample::is_complete) >= 99.0);
        assert!(
            samples
                .iter()
                .any(|it| it.passes_through(&["read_zero", "calls_read", "main"]))
        );
    }
    check_waits_and_events(&scratch, &["--kernel", tree]);

    let (ran, recording) = record(&["--kernel", "bzImage"]);
    assert!(ran.stderr.contains("or its BTF to --btf"), "{}", ran.stderr);
    assert!(
        (recording.samples.iter()).any(|it| it.passes_through(&["read_zero", "do_syscall_64"]))
    );
}
