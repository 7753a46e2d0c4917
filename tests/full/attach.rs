//! `vmprof attach`, on unmodified VMMs inside an emulated machine with AMD-V.

use std::path::Path;

use images::Cache;

use crate::support::foreign::{ForeignHost, small_kernel};
use crate::support::{Recording, Sample, Scratch, share};

fn text(scratch: &Scratch, file: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(scratch.path(file)).unwrap()).into()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

fn check_splits(recording: &Recording, name: &str) {
    for (process, cgroup) in [("split", "/"), ("python3", "/pods/web")] {
        let samples = recording.of_process(process);
        let whole = share(&samples, 2000, |it| {
            it.is_complete() && it.passes_through(&["main", "_start"])
        });
        let in_leaf = recording.select(|it| it.process == process && it.has("leaf"));
        let shares = ["half", "three_tenths", "fifth"].map(|caller| {
            let called = in_leaf.iter().filter(|it| it.has(caller));
            100.0 * called.count() as f64 / in_leaf.len() as f64
        });
        println!(
            "{name}, {process}: {shares:.1?}, and {whole:.2}% of {} stacks are whole",
            samples.len()
        );
        assert!(whole >= 99.0);
        for (found, truth) in shares.into_iter().zip([50.0, 30.0, 20.0]) {
            assert!((found - truth).abs() <= 3.0);
        }
        assert!(
            samples
                .iter()
                .all(|it| it.cgroup.as_deref() == Some(cgroup))
        );
    }
    // This one starts later, and so is read while sampling goes on.
    let settled_ns = recording.samples.last().unwrap().time_ns - 1_000_000_000;
    let in_kernel = recording
        .select(|it| it.process == "reader" && it.mode == "kernel" && it.time_ns > settled_ns);
    let whole = |it: &Sample| it.is_complete() && it.passes_through(&["main", "_start"]);
    assert!(share(&in_kernel, 200, whole) >= 99.0);
    assert!(
        in_kernel
            .iter()
            .any(|it| it.passes_through(&["do_syscall_64", "calls_read"]))
    );
}

/// Each VMM has two vCPUs and 5 GiB. `types` is a file for `--btf`.
fn on_both_vmms(kernel: &str, types: Option<&Path>) {
    let scratch = Scratch::new();
    scratch.compile("split.c", "reader", &[]);
    let mut host = ForeignHost::new(&scratch, kernel, &["reader"]);
    host.add_alioth();
    let options = types.map_or("", |path| {
        host.machine.add(path, "/types");
        "--btf /types"
    });
    host.run(&format!(
        "profile() {{
            start_splits
            attach_as $1 -U {options}
            sleep 5
            guest 'reader 0 9999 &'
            for look in 1 2 3; do
                sleep 0.3
                while grep -q '(loader) R' /proc/$attached/task/*/stat; do sleep 0.2; done
            done
            sleep 1.1
            kill -INT $attached; wait $attached
            kill $vm; wait
        }}
        start_qemu -smp 2 -m 5G; profile qemu
        start_alioth --cpu count=2 --memory size=5G,thp=true; profile alioth"
    ));
    let kernel = Cache::open()
        .unwrap()
        .kernel(&kernel.parse().unwrap(), None)
        .unwrap();
    for vmm in ["qemu", "alioth"] {
        let (file, said) = (format!("{vmm}.data"), text(&scratch, &format!("{vmm}.err")));
        assert!(
            !said.contains("are lost") && !said.contains("note:"),
            "{said}"
        );
        let recording = scratch.read(&file);
        check_splits(&recording, &format!("{} on {vmm}", kernel.release));
        assert_has(
            &recording.info.to_string(),
            &[&kernel.release, &kernel.build_id, r#""finished":true"#],
        );
        let timeline = scratch.vmprof(&["export", "--format", "timeline", "-i", &file]);
        assert_has(
            &timeline.ok().text(),
            &[r#"["/usr/bin/python3","-S","/bin/split.py"]"#],
        );
    }
}

#[test]
fn splits_on_debians_5_10() {
    on_both_vmms("5.10", None);
}

#[test]
fn splits_on_debians_6_12() {
    on_both_vmms("6.12", None);
}

/// The kernel's tree, and its types as pahole writes them to `types.btf`.
fn microvm_kernel(scratch: &Scratch) -> String {
    let tree = small_kernel("microvm").display().to_string();
    scratch.sh(&format!(
        "pahole --btf_encode_detached types.btf '{tree}/vmlinux'"
    ));
    tree
}

#[test]
fn splits_on_a_kernel_like_firecrackers() {
    let scratch = Scratch::new();
    on_both_vmms(&microvm_kernel(&scratch), Some(&scratch.path("types.btf")));
}

#[test]
fn a_kernel_without_types_gives_what_it_can_and_says_what_would_give_more() {
    let scratch = Scratch::new();
    let tree = microvm_kernel(&scratch);
    let other = Cache::open().unwrap().emulated_host_kernel().unwrap().elf;
    scratch.sh(&format!(
        "mkdir symfs; objcopy --only-keep-debug '{tree}/vmlinux' symfs/vmlinux"
    ));
    let mut host = ForeignHost::new(&scratch, &tree, &[]);
    (host
        .machine
        .add(&scratch.path("symfs/vmlinux"), "/symfs/vmlinux"))
    .add(&Path::new(&tree).join("vmlinux"), "/vmlinux")
    .add(&other, "/other");
    host.run(
        "start_qemu -m 256M
        guest 'split 0 9999 &'
        record() { name=$1; shift; vmprof attach $vm -U --duration 0.5s -o $name.data \"$@\" 2>$name.err; }
        record bare
        record kernel --kernel /vmlinux
        record symfs --symfs /symfs
        ! record other-kernel --kernel /other
        ! record other-types --btf /other",
    );
    assert_has(
        &text(&scratch, "bare.err"),
        &["no readable BTF", "--kernel", "--btf"],
    );
    let bare = scratch.read("bare.data");
    let in_kernel = bare.select(|it| it.mode == "kernel");
    assert!(
        share(&in_kernel, 200, |it| it
            .has("entry_SYSCALL_64_after_hwframe"))
            >= 97.0
    );
    for name in ["kernel", "symfs"] {
        let recording = scratch.read(&format!("{name}.data"));
        let samples = recording.of_process("split");
        assert!(share(&samples, 200, |it| it.is_complete() && it.has("main")) >= 99.0);
        let mut frames = samples.iter().flat_map(|it| &it.frames);
        assert!(frames.any(|it| it.kernel && it.line.is_some()), "{name}");
    }
    assert_has(&text(&scratch, "other-kernel.err"), &["is another build"]);
    assert_has(
        &text(&scratch, "other-types.err"),
        &["another kernel's types"],
    );
}

#[test]
fn two_hundred_attaches_that_are_killed_do_no_harm() {
    let (scratch, tree) = (Scratch::new(), small_kernel("microvm"));
    scratch.compile("valid_regs.c", "valid_regs", &["-static"]);
    scratch.compile("checksums.c", "checksums", &["-static", "-nostdlib"]);
    let mut host = ForeignHost::new(&scratch, tree.to_str().unwrap(), &["checksums"]);
    (host.machine.add(&tree.join("vmlinux"), "/vmlinux"))
        .add(&scratch.path("valid_regs"), "/bin/valid_regs");
    // Most die while they hold a vCPU for much of the time, and the others somewhere on the way there. The
    // monitor's requests reach the vCPUs by signals.
    let printed = host.run(
        "start_qemu -smp 2 -m 5G
        vmprof attach $vm --kernel /vmlinux --duration 0.1s 2>first.err
        guest 'for cpu in 1 2; do taskset $cpu checksums >>/tmp/sums & done'
        RANDOM=1
        for round in $(seq 200); do
            vmprof attach $vm -U --idle -F 5000 --kernel /vmlinux -o /dev/null 2>>killed.err &
            if [ $((round % 4)) = 0 ]; then
                usleep $((RANDOM * 6))
            else
                until grep -qs vcpu-1 /proc/$!/task/*/comm; do kill -0 $!; sleep 0.03; done
                monitor info registers -a
                usleep $RANDOM
            fi
            kill -9 $!
            wait $! 2>/dev/null || [ $? = 137 ]
        done
        sleep 0.5
        echo left: $(valid_regs $vm) $(pidof attach-guardian) $(cat /proc/$vm/task/*/status | grep -c 'TracerPid:.[1-9]')
        echo answers: $(grep -c '^CPU#1' /monitor.out)
        guest 'before=$(wc -c </tmp/sums); sleep 0.5; echo going: $(pidof checksums | wc -w) $(($(wc -c </tmp/sums) > before + 50))'
        guest 'echo sums: $(tr -s . </tmp/sums); dmesg | grep -E \"stall|BUG|WARNING\"'",
    );
    assert_eq!(printed, "left: 0 0 0\nanswers: 150\ngoing: 2 1\nsums: .\n");
    assert_eq!(text(&scratch, "killed.err"), "");
}

#[test]
fn a_guest_that_pauses_reboots_or_exits_ends_the_recording_cleanly() {
    let scratch = Scratch::new();
    let tree = microvm_kernel(&scratch);
    let mut host = ForeignHost::new(&scratch, &tree, &[]);
    host.machine.add(&scratch.path("types.btf"), "/types");
    host.run(
        "start_qemu -smp 2 -m 256M
        begin() { guest 'pidof split || split 9999 0 &' >/dev/null; attach_as $1 --btf /types; }
        begin paused; monitor stop; wait $attached
        ! vmprof attach $vm 2>while-paused.err
        monitor cont
        begin stopped; kill -STOP $vm; wait $attached; kill -CONT $vm
        begin reset; : >/console; monitor system_reset; wait $attached; await booted
        begin rebooted; : >/console; echo 'reboot -f' >/keyboard; wait $attached; await booted
        begin killed; kill -9 $vm; wait $attached",
    );
    assert_has(&text(&scratch, "while-paused.err"), &["resume the VM"]);
    for (name, reason) in [
        ("paused", "the VM was paused"),
        ("stopped", "the VM was paused"),
        ("reset", "the guest rebooted"),
        ("rebooted", "the guest rebooted"),
        ("killed", "the VM has ended"),
    ] {
        assert_has(&text(&scratch, &format!("{name}.err")), &[reason]);
        let recording = scratch.read(&format!("{name}.data"));
        assert_eq!(recording.info["finished"], true);
        let samples = recording.of_process("split");
        assert!(share(&samples, 100, Sample::is_complete) >= 99.0);
        assert!(
            samples.len() < 700,
            "{name}: a guest that stood still was sampled"
        );
    }
}

#[test]
fn the_list_a_dump_waits_rotation_and_top() {
    let scratch = Scratch::new();
    let host = ForeignHost::new(&scratch, "6.12", &[]);
    // Two NUMA nodes, of which the hole below 4 GiB splits the second, and a DIMM.
    host.run(
        "start_qemu -smp 2 -m 5G,slots=1,maxmem=8G \
            -object memory-backend-ram,id=a,size=2560M -numa node,memdev=a,cpus=0 \
            -object memory-backend-memfd,id=b,size=2560M -numa node,memdev=b,cpus=1 \
            -object memory-backend-ram,id=c,size=1G -device pc-dimm,memdev=c
        guest 'taskset 2 split 9999 9999 & sleep 9999 &'
        vmprof attach >list
        vmprof attach $vm --dump >dump 2>dump.err
        mkdir rotated
        vmprof attach $vm --wall --rotate 1s --duration 3s -o rotated/web 2>rotate.err
        ls -A rotated >names
        mkfifo /no-keys
        script -qc \"stty rows 30 cols 100; vmprof top --attach $vm --duration 2s\" screen <>/no-keys >/dev/null
        mkdir -p /etc; echo nobody:x:65534:65534::/:/bin/sh >/etc/passwd
        ! su nobody -c \"vmprof attach $vm -o /dev/null\" 2>rights.err",
    );
    assert_has(
        &text(&scratch, "list"),
        &["vCPUs", "  2  ", "qemu-system-x86_64"],
    );
    assert_eq!(text(&scratch, "dump.err"), "");
    let in_dump = [
        "vCPU 0: swapper/0",
        "vCPU 1: split",
        "    main+",
        "sleeping: sleep",
        "kthreadd",
    ];
    assert_has(&text(&scratch, "dump"), &in_dump);
    assert_has(&text(&scratch, "screen"), &["leaf", "split"]);
    assert_has(&text(&scratch, "rights.err"), &["you may not trace"]);

    let names = text(&scratch, "names");
    assert_eq!(names.lines().count(), 3, "{names}");
    for name in names.lines() {
        assert!(name.starts_with("web.20") && name.ends_with('Z'), "{name}");
        let file = format!("rotated/{name}");
        let recording = scratch.read(&file);
        assert_eq!(recording.info["finished"], true);
        let running = recording.select(|it| it.process == "split" && it.mode == "user");
        assert!(share(&running, 300, |it| it.is_complete() && it.cgroup.is_some()) >= 99.0);
        let asleep = recording.of_process("sleep");
        let is_timed = |it: &Sample| it.wait.as_deref() == Some("timer") && it.is_complete();
        assert_eq!(share(&asleep, 10, is_timed), 100.0);
        let slept: u64 = asleep.iter().map(|it| it.weight).sum();
        assert!(slept.abs_diff(1_000_000_000) < 200_000_000, "{slept}");
        assert!(recording.count("idle") > 500);
        scratch
            .vmprof(&[
                "export",
                "--format",
                "pprof",
                "-i",
                &file,
                "-o",
                "out.pb.gz",
            ])
            .ok();
    }
}

#[test]
fn a_program_comes_from_the_page_cache_a_disk_a_folder_or_a_server() {
    let scratch = Scratch::new();
    let tree = microvm_kernel(&scratch);
    let mut host = ForeignHost::new(&scratch, &tree, &[]);
    let id = scratch.sh("readelf -n /usr/bin/python3 | sed -n 's/.*Build ID: //p'");
    scratch.sh("(head -c 4096 /dev/zero; cat disk.img) >shifted.img");
    (host.machine.add(&scratch.path("types.btf"), "/types"))
        .add(&scratch.path("shifted.img"), "/guest/shifted.img")
        .add(
            Path::new("/usr/bin/python3"),
            &format!("/served/buildid/{}/executable", id.trim()),
        );
    // vmprof cannot read the VMM's disk. In the container, Python has a path that no disk has.
    host.run(
        "disk=format=raw,offset=4096,file=/guest/shifted.img start_qemu -m 256M
        guest 'cd /tmp; mkdir upper work merged; mount -t overlay -o lowerdir=/usr/bin,upperdir=upper,workdir=work o merged'
        guest 'PYTHONHOME=/usr merged/python3 -S /bin/split.py >ready & until [ -s ready ]; do sleep 0.05; done'
        record() { name=$1; shift; vmprof attach $vm -U --btf /types --duration 0.4s -o $name.data \"$@\" 2>$name.err; }
        record cache
        record disk --disk /guest/disk.img
        record symfs --symfs /served
        ifconfig lo up; httpd -p 127.0.0.1:8002 -h /served
        DEBUGINFOD_URLS=http://127.0.0.1:8002 record server",
    );
    assert_has(
        &text(&scratch, "cache.err"),
        &["only part of /tmp/merged/python3", "--disk"],
    );
    for name in ["cache", "disk", "symfs", "server"] {
        let recording = scratch.read(&format!("{name}.data"));
        let is_right = |it: &Sample| {
            it.passes_through(&["main", "<module>"]) && (name == "cache" || it.has("Py_BytesMain"))
        };
        assert!(
            share(&recording.of_process("python3"), 200, is_right) >= 99.0,
            "{name}"
        );
    }
}
