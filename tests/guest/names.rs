//! Code whose names are not simply in its own file.

use runtimes_harness::installed::{conda_forge, node};

use crate::support::{Recording, Sample, Scratch, share, workload};

/// A scratch folder with a copy of `tests/workloads/names`, in which `build` has run.
pub fn built(build: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!(
        "cp '{}'/* .\n{build}",
        workload("names").display()
    ));
    scratch
}

fn record(scratch: &Scratch, script: &str) -> Recording {
    scratch.record_densely(&["-U", "--", "sh", "-ec", script]).1
}

/// Requires most of a process's time in user mode to have `stack` at its leaf. The rest is its start.
#[track_caller]
fn runs<'a>(recording: &'a Recording, process: &str, stack: &[&str]) -> Vec<&'a Sample> {
    let in_user = recording.select(|it| it.process == process && it.mode == "user");
    let is_right = |it: &Sample| it.symbols().starts_with(stack);
    let share = share(&in_user, 20, is_right);
    assert!(share >= 50.0, "{process}: {share:.0}% are in {stack:?}");
    in_user.into_iter().filter(|it| is_right(it)).collect()
}

#[track_caller]
fn runs_whole(recording: &Recording, process: &str, stack: &[&str]) {
    let whole = |it: &&Sample| it.is_complete() && it.has("_start");
    assert!(
        runs(recording, process, stack).iter().all(whole),
        "{process}"
    );
}

#[test]
fn debug_information_is_found_wherever_it_is_put() {
    let scratch = built(
        r#"
        cc() { gcc -O2 -g -DROUNDS=10000000 hot.c "$@"; }
        cc -o mini; objcopy --only-keep-debug mini m; objcopy --strip-debug m; xz m
        strip mini; objcopy --add-section .gnu_debugdata=m.xz mini
        cc -gsplit-dwarf -o split
        cc -o shared; cp shared other; mkdir d; dwz -m d/common -M d/common shared other
        cc -m32 -o narrow
        g++ -std=c++20 -O2 concepts.cc -o concepts

        mkdir -p root/bin root/usr/lib/debug/bin
        for name in by_link by_id; do
            cc -static -D$name -Wl,--defsym=$name=0 -o $name; objcopy --only-keep-debug $name $name.debug
            strip $name -o root/bin/$name
        done
        objcopy --add-gnu-debuglink=by_link.debug root/bin/by_link; mv by_link.debug root/usr/lib/debug/bin
        tree=root/usr/lib/debug/.build-id/$(readelf -n by_id | sed -n 's|.*Build ID: \(..\)|\1/|p')
        mkdir -p "$(dirname $tree)"; mv by_id.debug $tree.debug; rm by_link by_id
        "#,
    );
    let recording = record(
        &scratch,
        "./mini; ./split; (cd d; ../shared); ./narrow; ./concepts
         chroot root /bin/by_link; chroot root /bin/by_id",
    );
    runs_whole(&recording, "mini", &["hot", "outer", "main"]);
    for process in ["split", "shared", "by_link", "by_id"] {
        runs_whole(&recording, process, &["step", "hot", "outer", "main"]);
    }
    let narrow = runs(&recording, "narrow", &["step", "hot"]);
    assert!(narrow.iter().all(|it| !it.is_complete()));
    let concepts = recording.of_process("concepts");
    let is_demangled = |it: &Sample| it.symbols()[0].starts_with("fold<unsigned long>");
    assert!(share(&concepts, 20, is_demangled) >= 50.0);
}

#[test]
fn code_that_is_not_where_its_file_says_is_named() {
    let scratch = built(
        "gcc -O2 -g displaced.c -o page
         for name in memfd segment member; do cp page $name; done
         gcc -O2 -g displaced.c -o huge -Wl,-z,max-page-size=0x200000
         gcc -O2 -g -DROUNDS=10000000 -shared -fPIC -nostdlib -Wl,-Bsymbolic,-e,outer hot.c -o libhot.so
         head -c $((8192 - 2 * 30 - 3 - 9)) /dev/zero > pad
         zip -q -0 -X app.zip pad libhot.so; rm libhot.so",
    );
    let recording = record(
        &scratch,
        "echo 4 > /proc/sys/vm/nr_hugepages
         for how in page memfd segment huge; do ./$how $how; done; ./member app.zip 8192",
    );
    for process in ["page", "memfd", "segment", "huge"] {
        runs_whole(&recording, process, &["hot", "main"]);
    }
    let stack = ["step", "hot", "outer", "call_member", "main"];
    runs_whole(&recording, "member", &stack);
    let module = &runs(&recording, "member", &stack)[0].frames[0].module;
    assert!(module.ends_with("/app.zip!/libhot.so"), "{module}");
}

#[test]
fn generated_code_is_named_by_perf_maps_and_jitdumps() {
    let mapped = ["private", "shared", "memfd", "file", "fork", "rename"];
    let all = format!("{} unnamed jitdump", mapped.join(" "));
    let scratch = built(&format!(
        "gcc -O2 generated.c; for how in {all}; do cp a.out $how; done; seq -f 'line %g' 30 > program.lua"
    ));
    let recording = record(&scratch, &format!("for how in {all}; do ./$how $how; done"));
    for process in mapped {
        runs_whole(&recording, process, &["compiled_loop", "run", "main"]);
    }

    runs_whole(&recording, "unnamed", &["?", "run", "main"]);
    let report = scratch
        .vmprof(&["report", "--process", "unnamed"])
        .ok()
        .text();
    assert_eq!(report.matches("[jit]+0x").count(), 1, "{report}");
    let advice =
        "code that unnamed generated: record again with its option for a perf map or a jitdump";
    assert!(report.contains(advice), "{report}");

    for (stack, line) in [
        (["first", "run", "main"], 11),
        (["first", "run", "run_moved"], 11),
        (["second", "run", "run_replaced"], 21),
    ] {
        let samples = recording.select(|it| {
            let real = it.frames.iter().filter(|it| !it.inlined);
            real.take(3)
                .map(|it| it.symbol.as_deref())
                .eq(stack.map(Some))
        });
        let is_right = |it: &Sample| it.is_complete() && it.frames[0].line == Some(line);
        assert!(share(&samples, 20, is_right) >= 95.0, "{stack:?}");
    }
    let listing = scratch.vmprof(&["annotate", "second"]).ok().text();
    assert!(
        listing.contains("dec ") && listing.contains("line 21"),
        "{listing}"
    );
}

#[test]
fn nodes_jitdump_names_its_functions_and_go_finds_its_goroutine() {
    let scratch = built("go build growing.go");
    let node = node().join("node");
    let script = format!("{} --perf-prof busy.js; ./growing", node.display());
    let recording = record(&scratch, &script);
    let growing = recording.select(|it| it.has("runtime.copystack") && it.has("runtime.newstack"));
    let is_whole = |it: &Sample| it.has("main.descend") && it.is_complete();
    assert!(share(&growing, 100, is_whole) >= 99.0);

    let native = ["export", "--format", "folded", "--frames", "native"];
    let folded = scratch.vmprof(&native).ok().text();
    assert!(folded.contains("*hot "), "{folded}");
}

#[test]
#[ignore = "installs .NET, wasmtime and Python 3.13"]
fn real_runtimes_name_their_code() {
    let dotnet = conda_forge("dotnet-sdk=8").join("../lib/dotnet");
    let python = conda_forge("python=3.13").join("python3");
    let (dotnet, python) = (dotnet.display(), python.display());
    let scratch = built(&format!(
        r#"
        {python} -m pip install --quiet --target site wasmtime
        references=$(printf -- '-r:%s ' {dotnet}/packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll)
        {dotnet}/dotnet {dotnet}/sdk/*/Roslyn/bincore/csc.dll -nologo -optimize -warn:9999 -warnaserror -nullable:enable $references Work.cs
        echo '{{"runtimeOptions": {{"framework": {{"name": "Microsoft.NETCore.App", "version": "8.0.0"}}}}}}' > Work.runtimeconfig.json
        "#
    ));
    let dotnet = format!("{dotnet}/dotnet Work.exe");
    let wasm = format!("PYTHONPATH=site {python} wasm.py");
    let spin = "def spin():\n  for i in range(3000000): pass\nspin()";
    let python = format!("{python} -X perf_jit -c '{spin}'");
    for (command, leaf, caller) in [
        (
            format!("DOTNET_PerfMapEnabled=2 {dotnet}"),
            "::Hot(",
            "::Outer(",
        ),
        (
            format!("DOTNET_PerfMapEnabled=3 {dotnet}"),
            "::Hot(",
            "::Outer(",
        ),
        (format!("{wasm} jitdump"), "hot", "outer"),
        (format!("{wasm} perfmap"), "hot", "outer"),
        (python, "py::spin", "py::<module>"),
    ] {
        let recording = record(&scratch, &command);
        let has = |it: &Sample, part| {
            let native = it.frames.iter().filter(|it| it.language.is_none());
            let mut names = native.filter_map(|it| it.symbol.as_ref());
            names.any(|name| name.contains(part))
        };
        let is_generated = |it: &Sample| {
            it.frames
                .iter()
                .any(|it| it.module.contains("jit") || it.module.contains("doublemapper"))
        };
        let hot = recording.select(|it| has(it, leaf) && is_generated(it));
        let share = share(&hot, 200, |it| has(it, caller) && it.is_complete());
        println!("{command}: {share:.2}% of {} are whole", hot.len());
        assert!(share >= 99.0, "{command}");
    }
}

/// Debian's LuaJIT writes no map itself.
#[test]
#[ignore = "needs LuaJIT"]
fn luajits_traces_are_named() {
    let recording = record(&built(""), "luajit traces.lua");
    runs(&recording, "luajit", &["TRACE_1::traces.lua"]);
}
