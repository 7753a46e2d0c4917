//! The machine itself: booting, failing, hanging and being killed.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{KERNELS, Ran, Scratch, VMPROF, wait_until, workload};

#[track_caller]
fn assert_refused(ran: Ran, words: &[&str]) {
    let ran = ran.with_status(125);
    assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
    assert!(
        words.iter().all(|word| ran.stderr.contains(word)),
        "{}",
        ran.stderr
    );
}

/// Starts a guest whose script prints a line once it is ready, and waits for that.
fn start(scratch: &Scratch, arguments: &[&str]) -> Child {
    let mut command = scratch.command(VMPROF);
    let mut child = command
        .args(arguments)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    assert_eq!(
        line,
        "ready\n",
        "{}",
        Ran::from(child.wait_with_output().unwrap()).stderr
    );
    child
}

#[test]
fn bad_options_get_one_line_and_lose_no_recording() {
    let scratch = Scratch::new();
    scratch.write("notes.txt", "no kernel");
    scratch.write("vmprof.data", "precious");
    // This comes first since it also fetches, which would add a line below.
    let elsewhere = Scratch::new();
    let cache_without_qemu = elsewhere.own_cache(false);
    let cases: [(&[&str], &[&str]); 13] = [
        (&["--kernel", "notes.txt"], &["notes.txt", "bzImage"]),
        (&["--memory", "32M"], &["too little memory", "--memory"]),
        (&["-o", "/proc/no/out.data"], &["/proc/no/out.data", "-o"]),
        (&["-o", "."], &["folder", "-o"]),
        (&["--console", "/proc/no/log"], &["--console /proc/no/log"]),
        (&["--disk", "absent.img"], &["absent.img"]),
        (&["--deterministic", "--clock", "wall"], &["--clock"]),
        (&["--host", "kvm", "--clock", "instructions"], &["--clock"]),
        (&["--deterministic", "--host", "KVM"], &["emulated host"]),
        (&["--initrd", "notes.txt"], &["--no-agent"]),
        (&["--cpu", "1"], &["--vcpus"]),
        (&["-F", "9000"], &["200us"]),
        (&["--append", &"x".repeat(3000)], &["--append", "too long"]),
    ];
    for (options, words) in cases {
        assert_refused(
            scratch.vmprof(&[&["record"], options, &["--", "true"]].concat()),
            words,
        );
    }
    let mut without_qemu = scratch.command(VMPROF);
    without_qemu
        .args(["record", "--host", "emulated", "true"])
        .env("VMPROF_CACHE", cache_without_qemu)
        .envs([("PATH", "/nowhere"), ("VMPROF_MIRROR", "/nowhere")]);
    assert_refused(
        Ran::of(without_qemu.env_remove("VMPROF_QEMU")),
        &["install", "qemu-system-x86"],
    );
    scratch
        .vmprof(&["run", "--no-such-option", "true"])
        .with_status(125);
    assert_eq!(
        scratch.sh("ls; cat vmprof.data"),
        "notes.txt\nvmprof.data\nprecious"
    );
}

#[test]
#[ignore = "it boots with no snapshot; `make test-full` runs it"]
fn a_plain_vmlinux_boots_cleanly_on_three_vcpus_with_memory_above_4g() {
    for series in KERNELS {
        let scratch = Scratch::new();
        let kernel = images::Cache::open()
            .unwrap()
            .kernel(&series.parse().unwrap(), None)
            .unwrap();
        std::fs::copy(&kernel.elf, scratch.path("vmlinux")).unwrap();
        let modules = kernel.modules.unwrap();
        let script = "uname -r; nproc; grep -c '^100000000-.*System RAM' /proc/iomem; \
                      cat /sys/devices/system/cpu/cpu2/topology/core_siblings_list; \
                      cat /proc/sys/kernel/tainted";
        let machine = ["--vcpus", "3", "--memory", "4g", "--console", "console.log"];
        let own_kernel = [
            "--kernel",
            "vmlinux",
            "--modules",
            modules.to_str().unwrap(),
        ];
        let ran =
            scratch.vmprof(&[&["run"][..], &machine, &own_kernel, &["sh", "-c", script]].concat());

        let console = std::fs::read_to_string(scratch.path("console.log")).unwrap();
        // Turning off a CPU feature, as vmprof does on QEMU 7, sets this one flag.
        let taint = if console.contains("Clearing CPUID bits: cx16") {
            4
        } else {
            0
        };
        assert_eq!(
            ran.ok().text(),
            format!("{}\n3\n1\n0-2\n{taint}\n", kernel.release),
            "{console}"
        );
        assert!(console.contains("Linux version"));
        for complaint in ["WARNING", "Firmware Bug", "ACPI Error", "unchecked MSR"] {
            assert!(!console.contains(complaint), "{console}");
        }
    }
}

#[test]
fn a_panic_gives_125_the_console_the_stacks_and_the_samples_so_far() {
    for series in KERNELS {
        let scratch = Scratch::new();
        scratch.compile("split.c", "split", &[]);
        let script = "./split 0.1 0; echo c > /proc/sysrq-trigger";
        let ran = scratch
            .vmprof(&["record", "--kernel", series, "sh", "-c", script])
            .with_status(125);
        for expected in [
            "panicked: sysrq triggered crash",
            "The console's last lines",
            "vCPU 0: sh (pid",
            "    write_sysrq_trigger",
        ] {
            assert!(ran.stderr.contains(expected), "{expected}: {}", ran.stderr);
        }
        let recording = scratch.read("vmprof.data");
        assert_eq!(recording.info["exit_status"], 125);
        assert!(recording.select(|sample| sample.has("leaf")).len() >= 50);
    }
}

#[test]
fn a_timeout_shows_a_guest_that_spins_with_interrupts_off_and_its_sleepers() {
    let scratch = Scratch::new();
    // With a delay before the reboot, a panic spins with interrupts off.
    let script = "sleep 1000 & until grep -q nanosleep /proc/$!/wchan; do :; done; \
                  echo 1000 > /proc/sys/kernel/panic; echo c > /proc/sysrq-trigger";
    let options = ["record", "-F", "5000", "--timeout", "15s"];
    let ran = scratch
        .vmprof(&[&options[..], &["sh", "-c", script]].concat())
        .with_status(124);

    let stack_of = |task: &str| {
        let found = ran
            .stderr
            .split("\n\n")
            .find(|stack| stack.starts_with(task));
        found.unwrap_or_else(|| panic!("{task}: {}", ran.stderr))
    };
    for expected in [
        "interrupts off",
        "    panic",
        "    write_sysrq_trigger",
        "__libc_start_main",
    ] {
        assert!(
            stack_of("vCPU 0: sh").contains(expected),
            "{expected}: {}",
            ran.stderr
        );
    }
    for expected in ["    do_nanosleep", "__libc_start_main"] {
        assert!(
            stack_of("sleeping: sleep").contains(expected),
            "{expected}: {}",
            ran.stderr
        );
    }
    let recording = scratch.read("vmprof.data");
    assert!(
        recording
            .select(|sample| sample.irqs_off && sample.has("panic"))
            .len()
            >= 300
    );
}

#[test]
fn sigquit_shows_every_vcpu_and_keeps_the_recording() {
    let scratch = Scratch::new();
    let script = "echo ready; while :; do :; done";
    let child = start(&scratch, &["record", "--vcpus", "2", "sh", "-c", script]);
    kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGQUIT).unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap()).with_status(131);
    for expected in ["vCPU 0: ", "vCPU 1: ", "sh (pid"] {
        assert!(ran.stderr.contains(expected), "{expected}: {}", ran.stderr);
    }
    assert_eq!(scratch.read("vmprof.data").info["exit_status"], 131);
}

#[test]
fn kill_9_leaves_no_process_and_a_recording_with_its_symbols() {
    let scratch = Scratch::new();
    scratch.compile("split.c", "split", &[]);
    scratch.write("vmprof.data", "earlier");
    let script = "echo ready; exec ./split 1000 0";
    let mut child = start(
        &scratch,
        &["record", "--host", "emulated", "sh", "-c", script],
    );
    wait_until("samples are on disk", || {
        scratch.vmprof(&["report"]).text().contains("three_tenths")
    });

    let children = scratch.sh(&format!("cat /proc/{}/task/*/children", child.id()));
    let qemu = format!("/proc/{}/cmdline", children.trim());
    let is_alive = || std::fs::read_to_string(&qemu).is_ok_and(|line| line.contains("qemu"));
    assert!(is_alive(), "{children}");
    child.kill().unwrap();
    child.wait().unwrap();
    wait_until("QEMU has gone", || !is_alive());

    let recording = scratch.read("vmprof.data");
    assert_eq!(recording.info["finished"], false);
    assert!(
        !recording
            .select(|sample| sample.passes_through(&["leaf", "main"]))
            .is_empty()
    );
    assert_eq!(scratch.sh("cat vmprof.data.old"), "earlier");
}

#[test]
fn a_full_disk_ends_the_run_and_what_was_written_opens() {
    let scratch = Scratch::new();
    scratch.compile("split.c", "split", &[]);
    let child = start(
        &scratch,
        &["record", "sh", "-c", "echo ready; exec ./split 1000 0"],
    );
    wait_until("samples are on disk", || {
        scratch.vmprof(&["report"]).text().contains("three_tenths")
    });
    // A limit on the size of files fails writes as a full disk does, and needs no root.
    let size = scratch.path("vmprof.data").metadata().unwrap().len();
    scratch.sh(&format!(
        "prlimit --pid {} --fsize={}",
        child.id(),
        size + 100
    ));

    let ran = Ran::from(child.wait_with_output().unwrap()).with_status(125);
    assert!(
        ran.stderr.contains("cannot write vmprof.data"),
        "{}",
        ran.stderr
    );
    let recording = scratch.read("vmprof.data");
    assert_eq!(recording.info["finished"], false);
    assert!(
        !recording
            .select(|sample| sample.has("three_tenths"))
            .is_empty()
    );
}

/// Left to QEMU, the first of these kernels hangs and the second dies.
fn survives_patching(kernel: &[&str]) {
    let scratch = Scratch::new();
    std::fs::copy(workload("patching.sh"), scratch.path("script")).unwrap();
    let machine = [
        "run",
        "--host=emulated",
        "--clock=wall",
        "--vcpus=2",
        "--timeout=5m",
    ];
    let ran = scratch.vmprof(&[&machine, kernel, &["sh", "script", "100"]].concat());
    assert_eq!(ran.ok().text(), "1\n3\n");
}

#[test]
#[ignore = "it is a soak; `make test-full` runs it"]
fn a_kernel_survives_patching_code_that_another_vcpu_runs_and_kprobes_still_fire() {
    survives_patching(&["--kernel", "6.12", "--kaslr"]);
}

#[test]
#[ignore = "it is a soak; `make test-full` runs it"]
fn linux_6_1_survives_patching_too() {
    survives_patching(&["--kernel", "6.1"]);
}
