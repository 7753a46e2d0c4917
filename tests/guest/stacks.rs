//! Stacks that other profilers lose, code that comes and goes, and code with interrupts off.

use std::collections::BTreeMap;

use crate::support::{Recording, Sample, Scratch, share, workload};

/// A scratch folder with a copy of `tests/workloads/stacks`.
fn with_sources() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("cp '{}'/* .", workload("stacks").display()));
    scratch
}

#[track_caller]
fn assert_nearly_all(
    what: &str,
    samples: &[&Sample],
    at_least: usize,
    right: impl Fn(&Sample) -> bool,
) {
    let share = share(samples, at_least, right);
    println!("{what}: {share:.2}% of {} samples", samples.len());
    assert!(share >= 99.0, "{what}: only {share:.2}% are right");
}

/// The real frames in user mode, leaf first.
fn user_symbols(sample: &Sample) -> Vec<&str> {
    let frames = sample
        .frames
        .iter()
        .filter(|frame| !frame.kernel && !frame.inlined);
    frames
        .map(|frame| frame.symbol.as_deref().unwrap_or("?"))
        .collect()
}

/// Whether the stack ends where a process or a thread begins, or has no user part at all.
fn reaches_a_start(sample: &Sample) -> bool {
    let outermost = sample.frames.last().unwrap();
    let in_loader = outermost.module.contains("/ld-") || outermost.module.ends_with("musl/libc.so");
    let below_main = sample
        .symbols()
        .iter()
        .rev()
        .take(2)
        .any(|name| name.starts_with("__libc_start_main"));
    let named = outermost
        .symbol
        .as_deref()
        .is_some_and(|name| name == "_start" || name.contains("clone"));
    sample.is_complete() && (outermost.kernel || in_loader || below_main || named)
}

/// What each of `awkward.c`'s cases has between `spin` and `main`. `...` is the C library's part.
const AWKWARD: [&str; 13] = [
    "base_in_memory case_base_in_memory",
    "keeps_r11 base_in_scratch_register case_base_in_scratch_register",
    "return_address_in_register case_return_address_in_register",
    "on_another_stack case_another_stack",
    "no_table case_no_table",
    "case_large_frame",
    "case_variable_frame",
    "recurse case_deep",
    "handler ... case_signal",
    "handler ... handler ... case_nested_signal_on_own_stack",
    "compare ... case_callback",
    "? case_generated_code",
    "case_vfork",
];

/// The case whose stack this is, exactly.
fn awkward_case(sample: &Sample) -> Option<&'static str> {
    let mut stack = user_symbols(sample);
    if ![0, 900].contains(&stack.iter().filter(|name| **name == "recurse").count()) {
        return None;
    }
    stack.dedup_by(|one, other| one == other && *one == "recurse");
    if stack.starts_with(&["spin", "case_thread"]) {
        return (stack.len() == 4).then_some("thread");
    }
    let stack = stack[1..stack.iter().position(|name| *name == "main")?].join(" ");
    AWKWARD.into_iter().find(|case| {
        let parts: Vec<&str> = case.split("...").collect();
        let is_whole = if parts.len() == 1 {
            stack == *case
        } else {
            stack.starts_with(parts[0]) && stack.ends_with(parts[parts.len() - 1])
        };
        is_whole && stack.matches("handler ").count() == case.matches("handler ").count()
    })
}

#[test]
fn awkward_frames_unwind_under_every_linker_and_c_library() {
    let builds = [
        ("bfd", "gcc -fuse-ld=bfd -Wl,-z,lazy"),
        ("gold", "gcc -fuse-ld=gold -no-pie"),
        ("lld", "gcc -fuse-ld=lld -Wl,-z,lazy"),
        ("static", "gcc -static"),
        ("debug-frame", "gcc -g -fno-asynchronous-unwind-tables"),
        ("musl-static", "musl-gcc -static"),
        ("musl", "musl-gcc"),
    ];
    let scratch = with_sources();
    for (name, compiler) in builds {
        scratch.sh(&format!(
            "{compiler} -O2 -fomit-frame-pointer -pthread awkward.c awkward.S -o {name}"
        ));
    }
    let script = builds.map(|(name, _)| format!("./{name} 10")).join("; ");
    let (_, recording) = scratch.record_densely(&["-U", "sh", "-ec", &script]);
    for (name, _) in builds {
        let samples = recording.of_process(name);
        assert_nearly_all(name, &samples, 500, reaches_a_start);
        let spinning: Vec<&Sample> = samples
            .iter()
            .copied()
            .filter(|sample| user_symbols(sample).first() == Some(&"spin"))
            .collect();
        assert_eq!(
            share(&spinning, 200, |sample| awkward_case(sample).is_some()),
            100.0,
            "{name}"
        );
        for case in AWKWARD.into_iter().chain(["thread"]) {
            assert!(
                spinning
                    .iter()
                    .any(|sample| awkward_case(sample) == Some(case)),
                "{name}: {case}"
            );
        }
        let in_vdso = |sample: &&Sample| {
            sample.frames[0].module == "[vdso]" && sample.passes_through(&["case_vdso", "main"])
        };
        assert!(samples.iter().any(in_vdso), "{name}");
    }
}

#[test]
fn openssl_a_compiler_and_programs_in_cpp_rust_and_go_unwind() {
    let scratch = with_sources();
    scratch.sh("g++ -O2 -pthread objects.cpp -o objects
        rustc --edition 2021 -O closures.rs
        head -c 1M /dev/zero >zeros; openssl genrsa -out rsa.pem 2048; openssl ecparam -genkey -name prime256v1 -out ec.pem
        go build garbage.go
        go build -ldflags=-s -o garbage-bare garbage.go");
    let script = "./objects 130; ./closures 130; ./garbage 300; ./garbage-bare 200
        for cipher in sha256 sha512 'enc -aes-128-cbc -K 0 -iv 0'; do openssl $cipher <zeros; done >/dev/null 2>&1
        for key in rsa ec; do openssl dgst -sign $key.pem zeros; done >/dev/null
        echo '#include <utility>
            template <int N> int f(int x) { return x % 3 ? f<N - 1>(x + N) : std::move(x) * N; }
            template <> int f<0>(int x) { return x; }
            int g(int x) { return f<8>(x); }' | g++ -O2 -S -x c++ - -o /dev/null";
    let (_, recording) = scratch.record_densely(&["-U", "sh", "-ec", script]);
    for process in ["objects", "closures", "openssl", "cc1plus"] {
        assert_nearly_all(
            process,
            &recording.of_process(process),
            500,
            reaches_a_start,
        );
    }
    let has = |process: &str, parts: &[&str]| {
        recording.of_process(process).iter().any(|sample| {
            let mut stack = sample.symbols().into_iter();
            parts
                .iter()
                .all(|part| stack.any(|name| name.contains(part)))
        })
    };
    assert!(has(
        "objects",
        &[
            "_Unwind_RaiseException",
            "Thrower::fail",
            "Thrower::run",
            "shapes::repeat",
            "main"
        ]
    ));
    assert!(has(
        "closures",
        &["closures::count_words", "closures::main", "main"]
    ));

    let roots = [
        "runtime.clone",
        "runtime.goexit",
        "runtime.mcall",
        "runtime.morestack",
        "runtime.rt0_go",
    ];
    assert_nearly_all("go", &recording.of_process("garbage"), 1000, |sample| {
        let stack = user_symbols(sample);
        let root = stack.last().map(|name| name.trim_end_matches(".abi0"));
        let is_planted =
            !sample.has("main.grow") || sample.passes_through(&["main.grow", "main.plant"]);
        sample.is_complete() && is_planted && root.is_none_or(|root| roots.contains(&root))
    });
    assert!(has(
        "garbage",
        &[
            "runtime.systemstack",
            "runtime.mallocgc",
            "main.grow",
            "runtime.goexit"
        ]
    ));
    assert_nearly_all(
        "stripped go",
        &recording.of_process("garbage-bare"),
        700,
        Sample::is_complete,
    );
}

#[test]
fn a_perf_maps_names_appear_between_native_frames() {
    let scratch = with_sources();
    let node = [
        "node",
        "--perf-basic-prof",
        "--interpreted-frames-native-stack",
        "jit.js",
        "350",
    ];
    let (_, recording) = scratch.record_densely(&[&["-U", "--"][..], &node].concat());
    let names =
        |sample: &Sample, part: &str| sample.symbols().iter().position(|name| name.contains(part));
    let in_script = recording.select(|sample| {
        names(sample, "fibonacci")
            .or(names(sample, "hashInNative"))
            .is_some()
    });
    assert_nearly_all("javascript", &in_script, 1000, |sample| {
        names(sample, "driveBoth").is_some() && reaches_a_start(sample)
    });
    assert!(in_script.iter().any(|sample| {
        let order = [
            "node::crypto::",
            "hashInNative",
            "driveBoth",
            "v8::Function::Call",
            "node::Start",
        ]
        .map(|part| names(sample, part));
        order[0].is_some() && order.is_sorted()
    }));
    let share = share(&recording.of_process("node"), 2000, Sample::is_complete);
    println!("node: {share:.2}% are complete");
    assert!(share >= 97.0);
}

fn of_thread<'a>(recording: &'a Recording, name: &str) -> Vec<&'a Sample> {
    recording.select(|sample| sample.thread == name)
}

fn check_code_that_comes_and_goes(options: &[&str]) {
    let scratch = with_sources();
    let build = |name, frame| {
        format!("gcc -O2 -shared -fPIC -DNAME=in_{name} -DFRAME={frame} library.c -o {name}.so")
    };
    scratch.compile("stacks/changing_code.c", "changing", &[]);
    scratch.sh(&[
        build("one", 300),
        build("two", 500),
        build("old", 700),
        build("new", 900),
    ]
    .join("\n"));
    // The second cp keeps the inode and the size, and changes the code.
    let script = format!(
        "./changing library one ./one.so library two ./two.so library one-again ./one.so memfd memfd two.so
        cp old.so x.so; ./changing library old ./x.so
        cp new.so x.so; ./changing library new ./x.so
        {}; ./changing deleted built ./built.so
        ./changing module md4 md4 module rmd160 rmd160 module md4-again md4 bpf bpf -",
        build("built", 1100)
    );
    let (ran, recording) =
        scratch.record_densely(&[&["-U"], options, &["sh", "-ec", &script]].concat());
    let stdout = ran.text();
    let addresses: BTreeMap<&str, &str> = stdout
        .lines()
        .filter_map(|line| line.split_once(' '))
        .collect();
    assert_eq!(
        addresses["one"], addresses["two"],
        "the libraries must take turns at one address"
    );

    let libraries = [
        ("one", "in_one", "/one.so"),
        ("two", "in_two", "/two.so"),
        ("one-again", "in_one", "/one.so"),
        ("memfd", "in_two", "/memfd:copy"),
        ("old", "in_old", "/x.so"),
        ("new", "in_new", "/x.so"),
        ("built", "in_built", "/built.so"),
    ];
    for (thread, function, file) in libraries {
        let mut samples = of_thread(&recording, thread);
        assert_nearly_all(thread, &samples, 100, reaches_a_start);
        samples.retain(|sample| {
            sample.frames[0]
                .symbol
                .as_ref()
                .is_some_and(|name| name.starts_with("in_"))
        });
        let right = share(&samples, 50, |sample| {
            user_symbols(sample).starts_with(&[function, "work", "repeat"])
                && sample.frames[0].module.ends_with(file)
        });
        assert_eq!(right, 100.0, "{thread}");
    }
    let in_kernel = [
        ("md4", "[md4]", "md4_", "send_block"),
        ("rmd160", "[rmd160]", "rmd160_", "send_block"),
        ("md4-again", "[md4]", "md4_", "send_block"),
        ("bpf", "[bpf]", "_gamble", "send_byte"),
    ];
    for (thread, module, name, caller) in in_kernel {
        let mut samples = of_thread(&recording, thread);
        assert_nearly_all(thread, &samples, 100, reaches_a_start);
        let loaded = |sample: &Sample| {
            sample
                .frames
                .iter()
                .find(|frame| in_kernel.iter().any(|other| other.1 == frame.module))
                .cloned()
        };
        samples.retain(|sample| loaded(sample).is_some());
        assert_nearly_all(module, &samples, 50, |sample| {
            sample.passes_through(&["vfs_write", caller, "repeat", "main"])
        });
        let named = share(&samples, 50, |sample| {
            loaded(sample).is_some_and(|frame| {
                frame.module == module && frame.symbol.is_some_and(|symbol| symbol.contains(name))
            })
        });
        assert_eq!(named, 100.0, "{thread}");
    }
}

#[test]
#[ignore = "it takes half a minute; `make test-full` runs it"]
fn code_comes_and_goes_on_6_1_with_kaslr_and_page_table_isolation() {
    check_code_that_comes_and_goes(&["--kernel", "6.1", "--kaslr", "--append", "pti=on"]);
}

#[test]
#[ignore = "it takes half a minute; `make test-full` runs it"]
fn code_comes_and_goes_on_6_12_with_kaslr_and_two_vcpus() {
    check_code_that_comes_and_goes(&["--kernel", "6.12", "--kaslr", "--vcpus", "2"]);
}

#[test]
#[ignore = "it takes half a minute; `make test-full` runs it"]
fn code_that_runs_with_interrupts_off_is_seen_where_perf_sees_none() {
    let scratch = with_sources();
    scratch.compile("stacks/ping_pong.c", "ping_pong", &[]);
    let script = "perf record -q -N -B --no-bpf-event -e cpu-clock -F 2000 -o /tmp/perf.data ./ping_pong 0.52
        perf script -i /tmp/perf.data -F ip,sym";
    let (ran, recording) = scratch.record_densely(&["-U", "sh", "-ec", script]);
    let stdout = ran.text();
    let by_perf: Vec<&str> = stdout
        .lines()
        .filter_map(|line| line.split_whitespace().nth(1))
        .collect();
    let mut samples = recording.of_process("ping_pong");
    assert_nearly_all("ping-pong", &samples, 2000, reaches_a_start);
    // Leave out the time that perf's own interrupts take.
    samples.retain(|sample| !sample.has("asm_sysvec_apic_timer_interrupt"));
    assert!(
        by_perf.len() >= 500 && by_perf.contains(&"pipe_write"),
        "{stdout:.500}"
    );

    let mut leaves: BTreeMap<&str, (usize, usize)> = BTreeMap::new();
    for sample in &samples {
        let counts = leaves.entry(sample.symbols()[0]).or_default();
        *counts = (counts.0 + 1, counts.1 + usize::from(sample.irqs_off));
    }
    let in_perf = |name: &str| by_perf.iter().filter(|found| **found == name).count();
    println!(
        "vmprof {} samples, {} with interrupts off; perf {}",
        samples.len(),
        leaves.values().map(|counts| counts.1).sum::<usize>(),
        by_perf.len()
    );
    for (name, (all, off)) in leaves
        .iter()
        .filter(|(name, counts)| counts.0.max(in_perf(name)) >= 25)
    {
        println!(
            "{name}: vmprof {all}, {off} with interrupts off; perf {}",
            in_perf(name)
        );
    }
    for name in ["switch_mm_irqs_off", "__switch_to", "update_curr"] {
        let (all, off) = leaves[name];
        assert!(all >= 3 && off == all, "{name}: {off} of {all}");
        assert_eq!(in_perf(name), 0, "{name}");
    }
}
