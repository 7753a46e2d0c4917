//! Python, Java, JavaScript and Ruby in a guest, with no flags.

use runtimes_harness::installed::{conda_forge, node, system};
use runtimes_harness::known::{self, java, javascript, python, ruby};

use crate::support::{Scratch, share};

#[test]
fn python_has_its_known_profile_in_every_view() {
    let scratch = Scratch::new();
    let recording = scratch.check_known("python", &python::known(), &system(), 5);
    // The callback is two calls of the interpreter, with `sorted` between them.
    let in_callback = recording.select(|it| it.has("spin") && it.has("through_c"));
    let eval = "_PyEval_EvalFrameDefault";
    let order = [
        eval,
        "spin",
        "through_c.<locals>.key",
        eval,
        "through_c",
        "Py_BytesMain",
    ];
    assert!(share(&in_callback, 300, |it| it.passes_through(&order)) >= 99.0);

    let read = |arguments: &[&str]| scratch.vmprof(arguments).ok().text();
    let first_row = |text: &str| {
        text.lines()
            .find(|it| it.contains("%  "))
            .unwrap()
            .to_owned()
    };
    assert!(first_row(&read(&["report"])).contains(" spin "));
    assert!(first_row(&read(&["report", "--by", "line"])).contains("known.py:11"));
    assert!(!read(&["report", "--frames", "native"]).contains("known.py"));
    assert!(read(&["annotate", "spin"]).contains("total = (total * 31 + 7) & 0xFFFF"));
    let folded = read(&["export", "--format", "folded"]);
    let plain = folded
        .lines()
        .find(|it| it.contains(";<module>;main;Work.plain;spin "));
    assert!(plain.unwrap().starts_with("python3;_start;"), "{plain:?}");
}

#[test]
fn java_has_its_known_profile() {
    let recording = Scratch::new().check_known("java", &java::known(), &system(), 45);
    let notes = recording.info["runtime_notes"].to_string();
    assert!(notes.contains("-XX:+DebugNonSafepoints"), "{notes}");
}

#[test]
fn javascript_has_its_known_profile() {
    Scratch::new().check_known("javascript", &javascript::known(), &node(), 45);
}

#[test]
fn ruby_has_its_known_profile() {
    Scratch::new().check_known("ruby", &ruby::known(), &system(), 3);
}

#[test]
fn sleeping_threads_have_their_frames_and_so_does_a_crash() {
    let scratch = Scratch::new();
    scratch.sh(&format!("javac -d . {:?}", known::workload("Nap.java")));
    let python =
        "import time\ndef nap():\n    print('ready', flush=True)\n    time.sleep(1000)\nnap()";
    let javascript = "function nap() {\n  require('fs').writeSync(1, 'ready\\n');\n  \
                Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);\n}\nnap();";
    scratch.write("nap.py", python);
    scratch.write("nap.js", javascript);
    scratch.write(
        "nap.rb",
        "def nap\n  puts 'ready'; $stdout.flush\n  sleep\nend\nnap",
    );
    let script = format!(
        "(python3 -S nap.py & ruby --disable-gems nap.rb & {:?} nap.js & java Nap &) | head -n 4
        vmprof-mark resume; sleep 1.5; echo c > /proc/sysrq-trigger",
        node().join("node")
    );
    let record = ["record", "-U", "--wall", "--paused", "sh", "-c", &script];
    let ran = scratch.vmprof(&record).with_status(125);

    let recording = scratch.read("vmprof.data");
    for (function, place) in [
        ("nap", "nap.py:4"),
        ("Object#nap", "nap.rb:3"),
        ("nap", "nap.js:3"),
        ("Nap.nap", "Nap.java:7"),
    ] {
        let is_shown = |line: &str| line.trim().starts_with(function) && line.ends_with(place);
        assert!(ran.stderr.lines().any(is_shown), "{place}: {}", ran.stderr);
        let asleep = recording.select(|sample| {
            let is_there = |site: &runtimes::Site| {
                let at = format!("{}:{}", site.file, site.line.unwrap_or(0));
                site.function == function && at.ends_with(place)
            };
            sample.mode == "sleeping" && sample.script_stack().frames.iter().any(is_there)
        });
        let whole = share(&asleep, 10, |it| it.is_complete() && it.has("schedule"));
        assert_eq!(whole, 100.0, "{place}");
    }
}

#[test]
#[ignore = "it installs each of them: `make test-full` runs this"]
fn the_oldest_and_newest_of_each_have_their_known_profiles() {
    for (known, rounds, packages) in [
        (python::known(), 10, ["python=3.8", "python=3.14"]),
        (java::known(), 80, ["openjdk=21", "openjdk=25"]),
        (javascript::known(), 80, ["nodejs=22", "nodejs=26"]),
        (ruby::known(), 6, ["ruby=3.2", "ruby=4.0"]),
    ] {
        for package in packages {
            Scratch::new().check_known(package, &known, &conda_forge(package), rounds);
        }
    }
}

#[test]
#[ignore = "it takes minutes: `make test-full` runs this"]
fn a_server_in_a_venv_reaches_its_entry_in_its_forked_workers() {
    let scratch = Scratch::new();
    scratch.sh("python3 -m venv --without-pip --system-site-packages --copies venv");
    let server = known::workload("server.py");
    let command = [
        "-U",
        "venv/bin/python",
        server.to_str().unwrap(),
        "200",
        "2",
    ];
    let (_, recording) = scratch.record_densely(&command);
    recording.reaches("Flask", "BaseWSGIServer.serve_forever", 2000);
    let order = [
        "dsyrk_",
        "spectrum",
        "handle",
        "Flask.wsgi_app",
        "main",
        "<module>",
    ];
    assert!(recording.select(|it| it.passes_through(&order)).len() >= 50);
}

#[test]
#[ignore = "it takes minutes: `make test-full` runs this"]
fn python_is_read_from_a_root_that_only_the_guest_has() {
    let scratch = Scratch::new();
    let prefix = conda_forge("python=3.12").join("..");
    let script = known::workload("known.py");
    scratch.sh(&format!(
        "mkdir -p root/bin root/lib; cp -L {prefix:?}/bin/python3 root/bin; cp {script:?} root
        cp -r {prefix:?}/lib/python3.12 root/lib; mkfs.ext4 -q -d root root.img 400M"
    ));
    let run = "unshare -m sh -c 'cd /mnt; exec bin/python3 known.py 5'";
    let disk = "root.img,mount=/mnt";
    let (_, recording) = scratch.record_densely(&["-U", "--disk", disk, "sh", "-c", run]);
    recording.has_profile("on a disk", &python::known());
}

#[test]
#[ignore = "it takes minutes: `make test-full` runs this"]
fn javac_tsc_and_rdoc_reach_their_entries() {
    let scratch = Scratch::new();
    let sources = known::workload("");
    scratch.sh(&format!("cp {sources:?}/* ."));
    for (command, entry) in [
        ("javac Known.java Nap.java", "com.sun.tools.javac.Main.main"),
        (
            "tsc --noEmit --allowJs --lib es2020 known.js",
            "executeCommandLine",
        ),
        (
            "rdoc -q -o /tmp/doc /usr/lib/ruby/3.1.0/optparse.rb",
            "<main>",
        ),
    ] {
        let (_, recording) = scratch.record(&["-U", "sh", "-c", command]);
        recording.reaches(command, entry, 1000);
    }
}
