//! `Known.java`.

use std::path::Path;
use std::process::Command;

use super::{Known, Source, Split, elsewhere, workload};

const SCRIPT: &str = "Known.java";

pub fn known() -> Known {
    let source = Source::read(SCRIPT);
    let main = "Known.main";
    let split = Split {
        spin: source.between("Known.spin", "long total = sink", "return total"),
        plain: &[
            source.at("Known$Work.plain", "spin(5 *"),
            source.at(main, "work.plain()"),
        ],
        callback: &[
            source.at("Known.calledBack", "spin(3 *"),
            // A native method has no lines.
            elsewhere("Known.throughC"),
            source.at(main, "+= throughC()"),
        ],
        descend: "Known.descend",
        main,
        outer: &[],
    };
    Known {
        script: SCRIPT,
        cases: split.cases(&source),
        prepare: |bin, folder, options| {
            build_library(bin, folder);
            compile(bin, folder, SCRIPT);
            let libraries = format!("-Djava.library.path={}", folder.display());
            let own = [&libraries, "--enable-native-access=ALL-UNNAMED"];
            command(bin, folder, &[&own, options].concat(), "Known")
        },
    }
}

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// Puts the classes of a workload in `folder`.
pub fn compile(bin: &Path, folder: &Path, source: &str) {
    run(Command::new(bin.join("javac"))
        .args(["-J-XX:TieredStopAtLevel=1", "-d"])
        .arg(folder)
        .arg(workload(source)));
}

/// The command that runs a class in `folder`.
pub fn command(bin: &Path, folder: &Path, options: &[&str], class: &str) -> Vec<String> {
    let [java, folder] = [&bin.join("java"), folder].map(|it| it.display().to_string());
    let words = [&[&*java, "-cp", &folder], options, &[class]].concat();
    words.into_iter().map(String::from).collect()
}

fn build_library(bin: &Path, folder: &Path) {
    let headers = (bin.join("javac").canonicalize().unwrap()).with_file_name("../include");
    run(Command::new("cc")
        .args(["-O2", "-Wall", "-Werror", "-shared", "-fPIC"])
        .args([&headers, &headers.join("linux")].map(|it| format!("-I{}", it.display())))
        .arg(workload("known_jni.c"))
        .arg("-o")
        .arg(folder.join("libknown.so")));
}
